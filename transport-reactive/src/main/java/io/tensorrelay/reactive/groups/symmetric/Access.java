package io.tensorrelay.reactive.groups.symmetric;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.loop.Deadlines;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.reactive.groups.collective.Terms;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Signaller.Step;
import io.tensorrelay.spi.Signaller.Word;
import io.tensorrelay.symmetric.OneSided;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// A symmetric memory's operations under one set of terms.
class Access implements OneSided {
  /// What all the views of one memory share. Its monitor keeps leases and barriers in the queue's
  /// order.
  ///
  /// @param barriers how many this rank has made with each other
  record Shared(
      ReactiveGroup group,
      AddressMap addresses,
      Dispatcher dispatcher,
      Transport transport,
      AtomicIntegerArray barriers,
      @Nullable Accelerator gpu) {}

  private final Shared shared;
  private final AddressMap addresses;
  private final int self;
  private final Terms terms;

  Access(Shared shared, Terms terms) {
    this.shared = shared;
    this.addresses = shared.addresses();
    this.self = addresses.info().rank();
    this.terms = terms;
  }

  public final Device device() {
    return addresses.buffer().whole(self).region().device();
  }

  final void checkOnGpu() {
    if (!device().isGpu()) {
      throw new IllegalStateException("this symmetric memory is on the host, which has no streams");
    }
  }

  @Override
  public final OneSided on(long stream) {
    checkOnGpu();
    return new Access(shared, new Terms(terms.timeoutNs(), stream, null, terms.earlyReply()));
  }

  @Override
  public final OneSided within(Duration timeout) {
    return new Access(
        shared, new Terms(Timer.positiveNanos(timeout), terms.stream(), null, terms.earlyReply()));
  }

  @Override
  public final OneSided whenQueued() {
    return new Access(shared, new Terms(terms.timeoutNs(), terms.stream(), null, true));
  }

  @Override
  public final Mono<Completion> put(Tensor source, int rank, long offset) {
    return copy(source, false, rank, offset, List::of);
  }

  @Override
  public final Mono<Completion> put(Tensor source, long offset, Signal signal, int value) {
    return copy(
        source,
        false,
        signal.rank(),
        offset,
        () -> List.of(new Word(addresses.word(signal), value)));
  }

  @Override
  public final Mono<Completion> get(int rank, long offset, Tensor destination) {
    return copy(destination, true, rank, offset, List::of);
  }

  private Mono<Completion> copy(
      Tensor tensor, boolean into, int rank, long offset, Supplier<List<Word>> signals) {
    return create(
            sink -> {
              Span there = addresses.locate(rank, offset, tensor.byteSize());
              List<Word> writes = signals.get();
              synchronized (shared) {
                Lease lease = lease(tensor, into, there);
                List<Lease> leases = withOtherSide(lease, rank, offset, !into);
                Call copy =
                    there.bytes() == 0
                        ? null
                        : into ? Call.copy(there, lease.span()) : Call.copy(lease.span(), there);
                start(
                    into ? "a get" : "a put",
                    new Step(copy, writes, List.of()),
                    rank != self,
                    leases,
                    sink);
              }
            })
        .thenReturn(new Completion(rank, tensor.byteSize(), shared.transport(), false));
  }

  /// Views of the other side wait for the copy, or refuse, as they do for any transfer.
  private List<Lease> withOtherSide(Lease own, int rank, long offset, boolean write) {
    try (Tensor view = addresses.view(rank, DType.UINT8, Shape.of(own.span().bytes()), offset)) {
      return List.of(own, Tensors.lease(view, write));
    } catch (IllegalStateException e) {
      own.close();
      throw new RelayClosedException("the symmetric memory is closed", Arrival.NO);
    }
  }

  private Mono<Void> create(Consumer<MonoSink<Void>> submit) {
    return Mono.create(sink -> {
      try {
        if (terms.stream() != null) {
          requireNonNull(shared.gpu()).checkStream(terms.stream());
        }
        submit.accept(sink);
      } finally {
        // The memory closes once this is collected, which must come behind the operation.
        Reference.reachabilityFence(shared);
      }
    });
  }

  private Lease lease(Tensor tensor, boolean write, Span there) {
    Lease lease = Tensors.lease(tensor, write);
    Span here = lease.span();
    // The driver copies other host memory only by blocking.
    boolean reachable =
        tensor.device().equals(device())
            || (addresses.host() != null && addresses.host().holds(here.region()));
    String fault =
        !reachable
            ? " is neither on " + device() + " nor in the host segment"
            : here.isScattered()
                ? " is not contiguous"
                : Math.abs(here.address() - there.address()) < here.bytes()
                    ? " overlaps the other side of its copy"
                    : "";
    if (!fault.isEmpty()) {
      lease.close();
      throw new IllegalArgumentException(tensor + fault);
    }
    return lease;
  }

  @Override
  public final Mono<Void> writeThenAwait(List<Signal> writes, List<Signal> waits, int value) {
    List<Signal> toWrite = List.copyOf(writes);
    List<Signal> toAwait = List.copyOf(waits);
    return create(sink -> {
      boolean remote = !toAwait.isEmpty();
      List<Word> written = new ArrayList<>(toWrite.size());
      List<Word> awaited = new ArrayList<>(toAwait.size());
      for (Signal signal : toWrite) {
        written.add(new Word(addresses.word(signal), value));
        remote |= signal.rank() != self;
      }
      for (Signal signal : toAwait) {
        if (signal.rank() != self) {
          throw new IllegalArgumentException(
              "rank "
                  + self
                  + " can wait only for its own signals, since ending a wait by force writes to them");
        }
        awaited.add(new Word(addresses.word(signal), value));
      }
      start(
          toAwait.isEmpty() ? "a signal's write" : "a wait for a signal",
          new Step(null, written, awaited),
          remote,
          List.of(),
          sink);
    });
  }

  @Override
  public final Mono<Void> barrier(int... ranks) {
    int[] listed =
        ranks.length == 0 ? IntStream.range(0, addresses.info().size()).toArray() : ranks.clone();
    return Mono.defer(() -> {
      IntStream.of(listed).forEach(rank -> addresses.info().checkRank("rank", rank));
      if (IntStream.of(listed).distinct().count() != listed.length
          || IntStream.of(listed).noneMatch(rank -> rank == self)) {
        throw new IllegalArgumentException(
            "a barrier lists each of its ranks once, rank "
                + self
                + " among them, and not "
                + Arrays.toString(listed));
      }
      if (addresses.connects(listed)) {
        return create(sink -> signalBarrier(listed, sink));
      }
      if (listed.length < addresses.info().size()) {
        throw new IllegalStateException(
            "ranks " + Arrays.toString(listed) + " cannot map each other's symmetric memory");
      }
      return groupBarrier();
    });
  }

  private void signalBarrier(int[] ranks, MonoSink<Void> sink) {
    List<Word> writes = new ArrayList<>();
    List<Word> waits = new ArrayList<>();
    synchronized (shared) {
      for (int peer : ranks) {
        if (peer != self) {
          int count = shared.barriers().incrementAndGet(peer);
          writes.add(new Word(addresses.barrierWord(peer, self), count));
          waits.add(new Word(addresses.barrierWord(self, peer), count));
        }
      }
      Dispatcher dispatcher = shared.dispatcher();
      Step step = new Step(null, writes, waits);
      Request request =
          new Request(dispatcher, "a barrier", step, terms, ranks.length > 1, List.of(), sink);
      dispatcher.submit(request, dispatcher::admitBarrier);
      sink.onCancel(request);
    }
  }

  /// The host waits for the stream and then for the others, even if it was asked not to.
  private Mono<Void> groupBarrier() {
    Terms awaited = new Terms(terms.timeoutNs(), terms.stream(), null, false);
    return new Access(shared, awaited)
        .write(List.of(), 0)
        .then(shared.group().within(Duration.ofNanos(terms.timeoutNs())).barrier());
  }

  @Override
  public final Mono<Void> providerBarrier() {
    // Ours first, which has a deadline, so that the library's starts only when all are there.
    Terms awaited = new Terms(terms.timeoutNs(), terms.stream(), null, false);
    Mono<Void> own =
        Mono.fromFuture(
                () ->
                    CompletableFuture.runAsync(
                        () -> addresses.buffer().segment().barrier(terms.stream()),
                        Workers.THREADS),
                true)
            .transform(
                Deadlines.within(
                    Duration.ofNanos(terms.timeoutNs()),
                    () ->
                        new RelayTimeoutException(
                            "the provider's barrier timed out", Arrival.MAYBE)));
    Access waiting = new Access(shared, awaited);
    return waiting.barrier().then(own).then(write(List.of(), 0));
  }

  private void start(
      String title, Step step, boolean remote, List<Lease> leases, MonoSink<Void> sink) {
    Dispatcher dispatcher = shared.dispatcher();
    Request request = new Request(dispatcher, title, step, terms, remote, leases, sink);
    dispatcher.submit(request, dispatcher::admit);
    sink.onCancel(request);
  }
}
