package io.tensorrelay.reactive.group;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.collective.Engine;
import io.tensorrelay.reactive.collective.Terms;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.ref.Cleaner;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;
import reactor.util.context.Context;
import reactor.util.context.ContextView;

/// The application's view of a group.
public final class ReactiveGroup extends View implements Group {
  private static final Cleaner CLEANER = Cleaner.create();

  private final Family family;
  private final Teardown teardown;

  ReactiveGroup(Rig rig, Engine engine, Family family, Teardown teardown) {
    super(
        rig,
        engine,
        new Terms(Timer.nanos(rig.settings().timing().operation()), null, null, false),
        anchorOf(teardown));
    this.family = family;
    this.teardown = teardown;
  }

  private static Object anchorOf(Teardown teardown) {
    Object anchor = new Object();
    CLEANER.register(anchor, teardown::onLost);
    return anchor;
  }

  /// Runs `action`, which must not block, once the application has lost `handle`.
  public static void whenLost(Object handle, Runnable action) {
    CLEANER.register(handle, action);
  }

  Family family() {
    return family;
  }

  /// Blocks until the communicator is connected.
  public void awaitConnected(Attempt attempt) {
    Terms terms = new Terms(Timer.nanos(attempt.timeout()), null, null, false);
    var _ =
        attempt.await(
            engine()
                .alone(
                    "joining",
                    List.of(),
                    terms,
                    steps -> steps.onCommunicator(Communicator::size),
                    _ -> {}),
            () -> "not every rank has joined its " + backend() + " communicator");
  }

  @Override
  public String name() {
    return engine().seat().group();
  }

  @Override
  public int rank() {
    return engine().seat().rank();
  }

  @Override
  public int size() {
    return engine().seat().size();
  }

  @Override
  public Device device() {
    return engine().seat().device();
  }

  @Override
  public String backend() {
    return rig().equipment().backend();
  }

  @Override
  public String version() {
    return rig().equipment().version();
  }

  @Override
  public long stream() {
    checkOnGpu();
    return engine().stream();
  }

  @Override
  public ContextView onStream(long stream) {
    checkOnGpu();
    return Context.of(new StreamKey(engine()), stream);
  }

  @Override
  public ContextView enabled(boolean enabled) {
    return Context.of(new EnabledKey(engine()), enabled);
  }

  @Override
  public Tensor allocate(DType dtype, Shape shape) {
    return rig().allocations().allocate(TensorSpec.of(dtype, shape), device());
  }

  @Override
  public Mono<Tensor> allocateAsync(DType dtype, Shape shape) {
    return rig().allocations().allocateAsync(dtype, shape, device());
  }

  @Override
  public Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease) {
    if (!device().isGpu()) {
      throw new IllegalStateException(engine().seat().label() + " is on the host: use Tensor.wrap");
    }
    return rig().allocations().wrap(deviceAddress, TensorSpec.of(dtype, shape), onRelease);
  }

  @Override
  public Mono<Group> split(int color, int key) {
    return Mono.defer(() -> {
      if (color < NO_COLOR) {
        family.refuse(this);
        throw new IllegalArgumentException("a colour is NO_COLOR or at least 0, not " + color);
      }
      return family.split(this, color, key);
    });
  }

  @Override
  public Mono<Group> subgroup(int... ranks) {
    int[] listed = ranks.clone();
    return Mono.defer(() -> family.subgroup(this, null, members(listed)));
  }

  @Override
  public Mono<Group> subgroup(String name, int... ranks) {
    int[] listed = ranks.clone();
    return Mono.defer(() -> family.subgroup(this, name, members(listed)));
  }

  private List<Integer> members(int[] ranks) {
    try {
      if (ranks.length == 0) {
        throw new IllegalArgumentException("a subgroup needs at least one rank");
      }
      return checked(ranks);
    } catch (IllegalArgumentException e) {
      family.refuse(this);
      throw e;
    }
  }

  @Override
  public Mono<Group> shrink(int... excluded) {
    int[] listed = excluded.clone();
    return Mono.defer(() -> {
      List<Integer> gone = checked(listed);
      if (gone.contains(rank())) {
        throw new IllegalArgumentException(
            "rank " + rank() + " cannot shrink to a group that excludes it");
      }
      return family.shrink(
          this, IntStream.range(0, size()).boxed().filter(rank -> !gone.contains(rank)).toList());
    });
  }

  private List<Integer> checked(int[] ranks) {
    List<Integer> sorted =
        IntStream.of(ranks)
            .map(rank -> engine().seat().checkRank("rank", rank))
            .sorted()
            .distinct()
            .boxed()
            .toList();
    if (sorted.size() != ranks.length) {
      throw new IllegalArgumentException(Arrays.toString(ranks) + " lists a rank twice");
    }
    return sorted;
  }

  @Override
  public Mono<Void> firstExchange(Group sidecar) {
    return FirstExchange.run(this, sidecar);
  }

  @Override
  public Mono<Void> storeBarrier() {
    return Mono.defer(family::storeBarrier);
  }

  @Override
  public Mono<Void> ended() {
    return engine().ended();
  }

  @Override
  public void shutdown(String reason) {
    teardown.shutdown(requireNonNull(reason));
  }

  @Override
  public Mono<Void> closeGracefully(Duration deadline) {
    return Mono.defer(() -> Mono.fromFuture(teardown.close(deadline), true));
  }

  @Override
  public void close() {
    teardown.closeAndWait(rig().settings().timing().close());
  }

  @Override
  public String toString() {
    return engine().seat().label() + ", rank " + rank() + " of " + size() + " on " + backend();
  }
}
