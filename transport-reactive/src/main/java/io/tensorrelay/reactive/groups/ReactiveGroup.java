package io.tensorrelay.reactive.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import io.tensorrelay.reactive.groups.collective.Terms;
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
public final class ReactiveGroup extends GroupOperations implements Group {
  private static final Cleaner CLEANER = Cleaner.create();

  private final SubgroupFactory subgroups;
  private final Teardown teardown;

  ReactiveGroup(
      GroupResources resources,
      OperationQueue operationQueue,
      SubgroupFactory subgroups,
      Teardown teardown) {
    super(
        resources,
        operationQueue,
        new Terms(Timer.nanos(resources.settings().timing().operation()), null, null, false),
        anchorOf(teardown));
    this.subgroups = subgroups;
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

  SubgroupFactory subgroups() {
    return subgroups;
  }

  /// Blocks until the communicator is connected.
  public void awaitConnected(Attempt attempt) {
    Terms terms = new Terms(Timer.nanos(attempt.timeout()), null, null, false);
    var _ =
        attempt.await(
            operationQueue()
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
    return operationQueue().info().group();
  }

  @Override
  public int rank() {
    return operationQueue().info().rank();
  }

  @Override
  public int size() {
    return operationQueue().info().size();
  }

  @Override
  public Device device() {
    return operationQueue().info().device();
  }

  @Override
  public String backend() {
    return resources().groupBackend().backend();
  }

  @Override
  public String version() {
    return resources().groupBackend().version();
  }

  @Override
  public long stream() {
    checkOnGpu();
    return operationQueue().stream();
  }

  @Override
  public ContextView onStream(long stream) {
    checkOnGpu();
    return Context.of(new StreamKey(operationQueue()), stream);
  }

  @Override
  public ContextView enabled(boolean enabled) {
    return Context.of(new EnabledKey(operationQueue()), enabled);
  }

  @Override
  public Tensor allocate(DType dtype, Shape shape) {
    return resources().allocate(TensorSpec.of(dtype, shape));
  }

  @Override
  public Mono<Tensor> allocateAsync(DType dtype, Shape shape) {
    return resources().allocateAsync(dtype, shape);
  }

  @Override
  public Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease) {
    if (!device().isGpu()) {
      throw new IllegalStateException(
          operationQueue().info().label() + " is on the host: use Tensor.wrap");
    }
    return resources().wrap(deviceAddress, TensorSpec.of(dtype, shape), onRelease);
  }

  @Override
  public Mono<Group> split(int color, int key) {
    return Mono.defer(() -> {
      if (color < NO_COLOR) {
        subgroups.refuse(this);
        throw new IllegalArgumentException("a colour is NO_COLOR or at least 0, not " + color);
      }
      return subgroups.split(this, color, key);
    });
  }

  @Override
  public Mono<Group> subgroup(int... ranks) {
    int[] listed = ranks.clone();
    return Mono.defer(() -> subgroups.subgroup(this, null, members(listed)));
  }

  @Override
  public Mono<Group> subgroup(String name, int... ranks) {
    int[] listed = ranks.clone();
    return Mono.defer(() -> subgroups.subgroup(this, name, members(listed)));
  }

  private List<Integer> members(int[] ranks) {
    try {
      if (ranks.length == 0) {
        throw new IllegalArgumentException("a subgroup needs at least one rank");
      }
      return checked(ranks);
    } catch (IllegalArgumentException e) {
      subgroups.refuse(this);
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
      return subgroups.shrink(
          this, IntStream.range(0, size()).boxed().filter(rank -> !gone.contains(rank)).toList());
    });
  }

  private List<Integer> checked(int[] ranks) {
    List<Integer> sorted =
        IntStream.of(ranks)
            .map(rank -> operationQueue().info().checkRank("rank", rank))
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
    return Mono.defer(subgroups::storeBarrier);
  }

  @Override
  public Mono<Void> ended() {
    return operationQueue().ended();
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
    teardown.closeAndWait(resources().settings().timing().close());
  }

  @Override
  public String toString() {
    return operationQueue().info().label()
        + ", rank "
        + rank()
        + " of "
        + size()
        + " on "
        + backend();
  }
}
