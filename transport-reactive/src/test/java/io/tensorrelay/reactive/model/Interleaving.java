package io.tensorrelay.reactive.model;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.ThreadFactory;
import java.util.function.Consumer;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/// One seeded run of random operations and steps on a [SteppedPair], which checks the rules as it
/// goes.
final class Interleaving {
  private static final int[] SIZES = {0, 1, 64, 64, 64, 4096, 40_000, 40_000};
  private static final int CHUNKED = (4 << 20) + 5;
  private static final String[] NAMES = {"", "", "a", "b", "c"};

  final Set<Integer> delivered = new HashSet<>();
  int cancelled;
  int timedOut;
  int retries;
  int overwrites;
  int dropped;
  int borrowed;

  final WriteCounter counter = new WriteCounter();
  final EarlyCounter early = new EarlyCounter();

  private final SplittableRandom random;
  private final SteppedPair pair;
  private final List<Throwable> problems = new ArrayList<>();
  private final List<Probe<?>> probes = new ArrayList<>();
  private final List<Runnable> chores = new ArrayList<>();
  private final List<TensorStream> streams = new ArrayList<>();
  private final List<Offer> offers = new ArrayList<>();
  private final Map<Integer, Offer> offered = new HashMap<>();
  private final Set<Integer> mustArrive = new HashSet<>();
  private final Set<Integer> mustNotArrive = new HashSet<>();
  private final Set<String> lent = new HashSet<>();
  private final Set<Integer> retried = new HashSet<>();

  /// The sources of puts that have not ended.
  private final Set<Tensor> sources = new LinkedHashSet<>();

  /// A collection takes long, so few runs drop handles.
  private final boolean dropsHandles;

  private int numbers;
  private boolean finishing;

  /// A subscriber that allows one terminal signal, and only errors of the expected kinds.
  private final class Probe<T> implements CoreSubscriber<T> {
    final Consumer<T> onValue;
    final Consumer<Throwable> onEnd;
    final boolean mustEnd;
    Subscription subscription;
    boolean ended;
    boolean terminated;

    Probe(
        Publisher<T> publisher,
        long demand,
        boolean mustEnd,
        Consumer<T> onValue,
        Consumer<Throwable> onEnd) {
      this.onValue = onValue;
      this.onEnd = onEnd;
      this.mustEnd = mustEnd;
      probes.add(this);
      publisher.subscribe(this);
      subscription.request(demand);
    }

    @Override
    public void onSubscribe(Subscription given) {
      subscription = given;
    }

    @Override
    public void onNext(T value) {
      check(() -> onValue.accept(value));
    }

    @Override
    public void onError(Throwable error) {
      boolean second =
          error instanceof IllegalStateException
              && String.valueOf(error.getMessage()).contains("subscriber");
      if (!(error instanceof RelayException) && !second) {
        problems.add(error);
      }
      timedOut += error instanceof RelayTimeoutException ? 1 : 0;
      terminate(error);
    }

    @Override
    public void onComplete() {
      terminate(null);
    }

    void cancel() {
      subscription.cancel();
      cancelled += ended ? 0 : 1;
      end(null);
    }

    private void terminate(Throwable error) {
      check(() -> assertThat(terminated).as("a second terminal signal").isFalse());
      terminated = true;
      end(error);
    }

    private void end(Throwable error) {
      if (!ended) {
        ended = true;
        check(() -> onEnd.accept(error));
      }
    }
  }

  Interleaving(SteppedPair.Kind kind, long seed) {
    random = new SplittableRandom(seed);
    dropsHandles = seed % 30 == 0;
    int credits = 1 + random.nextInt(4);
    long budget = random.nextBoolean() ? 100 : 1 << 30;
    pair =
        new SteppedPair(
            kind,
            () -> random.nextInt(3) > 0,
            builder ->
                builder
                    .credits(credits)
                    .receiveBudget(budget, 2 * budget)
                    .poolCacheBytes(0)
                    .timeout(Duration.ofSeconds(10)),
            pipe -> early.apply(counter.apply(pipe)));
  }

  void run(int steps) {
    // Asynchronous copies run as chores, and so at a moment that the seed chooses.
    Schedulers.Snapshot schedulers =
        Schedulers.setFactoryWithSnapshot(
            new Schedulers.Factory() {
              @Override
              public Scheduler newBoundedElastic(
                  int threads, int tasks, ThreadFactory factory, int ttl) {
                return Schedulers.fromExecutor(chores::add);
              }
            });
    try {
      for (int step = 0; step < steps; step++) {
        act(random.nextInt(2));
      }
      finish();
    } finally {
      Schedulers.resetFrom(schedulers);
    }
    if (!problems.isEmpty()) {
      throw new AssertionError(problems.size() + " problems", problems.getFirst());
    }
  }

  private void act(int rank) {
    int roll = random.nextInt(1000);
    if (roll < 520) {
      pair.turn(rank);
    } else if (roll < 620) {
      pair.work(random.nextInt(8));
    } else if (roll < 695) {
      put(rank);
    } else if (roll < 720) {
      lend(rank);
    } else if (roll < 740) {
      send(rank);
    } else if (roll < 760) {
      prepare(rank);
    } else if (roll < 810) {
      subscribe(rank);
    } else if (roll < 860) {
      pick(offers, true).ifPresent(this::answer);
    } else if (roll < 910) {
      pick(probes, false).ifPresent(probe -> probe.subscription.request(1 + random.nextInt(3)));
    } else if (roll < 935) {
      pick(probes, false).ifPresent(Probe::cancel);
    } else if (roll < 975) {
      pick(chores, true).ifPresent(Runnable::run);
    } else if (roll < 985) {
      pair.advance(Duration.ofSeconds(random.nextInt(6)));
    } else if (roll < 992) {
      pair.rank(rank).cleanup(name());
      spoilWhateverAllowsIt();
    } else if (roll < 999) {
      pick(streams, false)
          .ifPresent(
              random.nextBoolean() ? TensorStream::close : stream -> stream.cancel("at random"));
      spoilWhateverAllowsIt();
    } else {
      pair.lose(rank);
    }
    probes.removeIf(probe -> probe.ended);
  }

  private void put(int rank) {
    String name = name();
    Tensor tensor = tensor(rank);
    TensorSink sink = name.isEmpty() ? pair.rank(rank) : stream(rank, name);
    boolean keyed = random.nextInt(3) == 0;
    if (random.nextInt(6) == 0) {
      putBetweenCopies(sink, tensor);
    } else {
      attempt(rank, sink, tensor, keyed, 0);
    }
  }

  /// The source is overwritten at the first moment that its lease allows.
  private void lend(int rank) {
    String name = name();
    Tensor tensor = tensor(rank);
    TensorSink sink = name.isEmpty() ? pair.rank(rank) : stream(rank, name);
    int number = Integer.parseInt(tensor.name());
    sources.add(tensor);
    lent.add(placeOf(tensor));
    new Probe<>(
        sink.lend(tensor, ordered(TransferOptions.DEFAULT)),
        1,
        true,
        _ -> {
          if (sink instanceof Relay) {
            mustArrive.add(number);
          }
        },
        error -> {
          if (error instanceof RelayException failure && !failure.mayHaveArrived()) {
            mustNotArrive.add(number);
          }
          tensor
              .released()
              .subscribe(
                  null,
                  problems::add,
                  () ->
                      check(() -> {
                        sources.remove(tensor);
                        spoil(tensor);
                      }));
        });
  }

  /// Tries again whenever that is said to be safe, and a keyed put also after a cancel.
  private void attempt(int rank, TensorSink sink, Tensor tensor, boolean keyed, int earlier) {
    int number = Integer.parseInt(tensor.name());
    TransferOptions options =
        keyed ? TransferOptions.keyed("key" + number) : TransferOptions.DEFAULT;
    boolean[] arrived = {false};
    sources.add(tensor);
    new Probe<>(
        sink.put(tensor, ordered(options)),
        1,
        true,
        _ -> {
          arrived[0] = true;
          if (sink instanceof Relay) {
            mustArrive.add(number);
          }
        },
        error -> {
          sources.remove(tensor);
          spoil(tensor);
          boolean safe = error instanceof RelayException failure ? failure.isSafeToRetry() : keyed;
          if (safe && !arrived[0] && earlier < 2 && !finishing) {
            retries++;
            retried.add(number);
            TensorSpec spec = tensor.spec();
            chores.add(() -> {
              if (!finishing) {
                attempt(rank, sink, again(rank, spec, tensor.device()), keyed, earlier + 1);
              }
            });
          } else if (error instanceof RelayException failure && !failure.mayHaveArrived()) {
            mustNotArrive.add(number);
          }
        });
  }

  private Tensor again(int rank, TensorSpec spec, Device device) {
    return pair.rank(rank)
        .allocate(spec.dtype(), spec.shape(), device)
        .named(spec.name())
        .copyFrom(Numbered.bytes(Integer.parseInt(spec.name()), (int) spec.byteSize()));
  }

  /// The put must see the copy that was subscribed before it, and not the one after it.
  private void putBetweenCopies(TensorSink sink, Tensor tensor) {
    try (tensor) {
      MemorySegment right = MemorySegment.ofArray(tensor.toByteArray());
      byte[] zeros = new byte[(int) tensor.byteSize()];
      tensor.copyFrom(zeros).copyFromAsync(right).subscribe(null, problems::add);
      new Probe<>(sink.put(tensor), 1, true, _ -> {}, _ -> {});
      new Probe<>(tensor.copyFromAsync(MemorySegment.ofArray(zeros)), 1, true, _ -> {}, _ -> {});
    }
  }

  /// Overwrites sources before the loop has heard of a cancel. What is still held must refuse.
  private void spoilWhateverAllowsIt() {
    for (Tensor source : List.copyOf(sources)) {
      Throwable refusal = catchThrowable(() -> source.copyFrom(new byte[(int) source.byteSize()]));
      if (refusal == null) {
        overwrites++;
      } else {
        assertThat(refusal).hasMessageContaining("a transfer is still");
      }
    }
  }

  private void send(int rank) {
    String name = name();
    TensorSink sink = name.isEmpty() ? pair.rank(rank) : stream(rank, name);
    List<Tensor> kept = new ArrayList<>();
    Flux<Tensor> tensors =
        Flux.range(0, random.nextInt(6))
            .map(_ -> tensor(rank))
            .doOnNext(tensor -> kept.add(tensor.retain()));
    new Probe<>(
        sink.send(tensors, behindAStream(TransferOptions.DEFAULT)),
        Long.MAX_VALUE,
        false,
        _ -> {},
        _ -> kept.forEach(this::spoil));
  }

  private void prepare(int rank) {
    Tensor tensor = tensor(rank);
    boolean[] made = {false};
    new Probe<>(
        pair.rank(rank).prepare(1 - rank, tensor, name(), ordered(TransferOptions.DEFAULT)),
        1,
        true,
        operation -> {
          made[0] = true;
          offers.add(Offer.fromJson(operation.offer().toJson()));
          new Probe<>(
              operation.completion(),
              1,
              true,
              _ -> {},
              _ -> {
                operation.close();
                spoil(tensor);
              });
        },
        _ -> {
          if (!made[0]) {
            spoil(tensor);
          }
        });
  }

  private void subscribe(int rank) {
    String name = name();
    TensorSource source = name.isEmpty() ? pair.rank(rank) : stream(rank, name).landOn(device());
    long demand = random.nextBoolean() ? Long.MAX_VALUE : 1 + random.nextInt(3);
    if (random.nextInt(4) == 0) {
      new Probe<>(source.offers(), demand, false, offers::add, _ -> {});
      return;
    }
    int[] last = {-1};
    new Probe<>(
        random.nextBoolean() ? source.borrow() : source.receive(),
        demand,
        false,
        tensor -> {
          Tensor held = tensor.retain();
          borrowed += tensor.byteSize() > 0 && lent.contains(placeOf(tensor)) ? 1 : 0;
          if (dropsHandles && random.nextInt(3) == 0) {
            dropped++;
          } else {
            chores.add(() -> check(() -> Numbered.take(held)));
          }
          int number = arrive(tensor);
          if (!retried.contains(number)) {
            assertThat(number).as("order within a stream").isGreaterThan(last[0]);
            last[0] = number;
          }
        },
        _ -> {});
  }

  /// The model maps memory at the address that its owner has.
  private static String placeOf(Tensor tensor) {
    try (Lease lease = Tensors.lease(tensor, false)) {
      return tensor.name() + " at " + lease.span().address();
    }
  }

  private void answer(Offer offer) {
    Relay relay = pair.rank(offer.destination());
    if (random.nextInt(6) == 0) {
      relay.reject(offer, "at random");
      return;
    }
    Tensor destination =
        relay
            .allocate(offer.spec().dtype(), offer.spec().shape(), device())
            .named(offer.spec().name());
    offered.put(Integer.parseInt(offer.spec().name()), offer);
    new Probe<>(
        relay.get(offer, destination, ordered(TransferOptions.DEFAULT)),
        1,
        true,
        _ -> arrive(destination),
        _ -> destination.close());
  }

  private int arrive(Tensor tensor) {
    int number = Numbered.take(tensor);
    assertThat(delivered.add(number)).as("tensor %d is delivered once", number).isTrue();
    return number;
  }

  /// Lets every deadline pass, and checks that all has ended and nothing is left.
  private void finish() {
    finishing = true;
    drainChores();
    pair.advance(Duration.ofMinutes(1));
    drainChores();
    assertThat(probes)
        .as("operations that outlived their deadline")
        .noneMatch(probe -> probe.mustEnd && !probe.ended);
    List.copyOf(probes).forEach(Probe::cancel);
    streams.forEach(stream -> stream.cancel("the run is over"));
    drainChores();
    for (int rank = 0; rank < 2; rank++) {
      new Probe<>(pair.rank(rank).borrow(), Long.MAX_VALUE, false, this::arrive, _ -> {});
    }
    pair.advance(Duration.ofMinutes(1));
    drainChores();
    if (dropped > 0) {
      Pair.await(this::isReclaimed, () -> pair.stats(0) + " and " + pair.stats(1));
    }
    // A get that was cancelled as it landed has its bytes, but nobody looked at them.
    mustArrive.removeAll(offered.keySet());
    assertThat(mustArrive).as("completed puts").allMatch(delivered::contains);
    assertThat(mustNotArrive)
        .as("puts that said they had not arrived")
        .noneMatch(delivered::contains);
    for (int rank = 0; rank < 2; rank++) {
      assertThat(pair.stats(rank)).isEqualTo(RelayStats.IDLE);
      pair.rank(rank).close();
    }
    pair.settle();
    assertThat(pair.gpu.violations()).isEmpty();
    assertThat(pair.gpu.allocatedBytes()).as("device memory after closing").isZero();
  }

  private boolean isReclaimed() {
    System.gc();
    drainChores();
    return pair.stats(0).tensorBytes() + pair.stats(1).tensorBytes() == 0;
  }

  private void drainChores() {
    do {
      while (!chores.isEmpty()) {
        chores.removeLast().run();
      }
      pair.settle();
    } while (!chores.isEmpty());
  }

  private Tensor tensor(int rank) {
    int bytes = random.nextInt(150) == 0 ? CHUNKED : SIZES[random.nextInt(SIZES.length)];
    int number = numbers++;
    if (bytes != 4096) {
      return Numbered.tensor(pair.rank(rank), number, bytes, device());
    }
    try (Tensor memory = pair.rank(rank).allocate(DType.UINT8, Shape.of(8, 1024), device());
        PagePool pool = PagePool.of(memory)) {
      return pool.select(5, 0, 7, 2)
          .named(Integer.toString(number))
          .copyFrom(Numbered.bytes(number, bytes));
    }
  }

  /// Overwrites a source the moment that its put has ended, as a caller may.
  private void spoil(Tensor tensor) {
    tensor.copyFrom(new byte[(int) tensor.byteSize()]).close();
  }

  private TransferOptions ordered(TransferOptions options) {
    if (random.nextInt(8) > 0) {
      return behindAStream(options);
    }
    long event = random.nextLong(1, Long.MAX_VALUE);
    chores.add(() -> pair.gpu.fire(event));
    return options.withOrder(DeviceOrder.event(event));
  }

  /// The model's streams are always idle, so this only makes a put look for a grant.
  private TransferOptions behindAStream(TransferOptions options) {
    return random.nextBoolean() ? options : options.withOrder(DeviceOrder.stream(0));
  }

  private TensorStream stream(int rank, String name) {
    streams.add(pair.rank(rank).stream(1 - rank, name));
    return streams.getLast();
  }

  private Device device() {
    return random.nextBoolean() ? Device.cpu() : Device.cuda(0);
  }

  private String name() {
    return NAMES[random.nextInt(NAMES.length)];
  }

  private <T> Optional<T> pick(List<T> from, boolean remove) {
    if (from.isEmpty()) {
      return Optional.empty();
    }
    int index = random.nextInt(from.size());
    return Optional.of(remove ? from.remove(index) : from.get(index));
  }

  @SuppressWarnings(
      "AssertionFailureIgnored") // Thrown at the end, since the engine would only log it.
  private void check(Runnable action) {
    try {
      action.run();
    } catch (RuntimeException | AssertionError e) {
      problems.add(e);
    }
  }
}
