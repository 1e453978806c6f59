package io.tensorrelay.reactive.engine.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Discards;
import io.tensorrelay.Message;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.send.Feeder;
import io.tensorrelay.reactive.engine.send.Outbox;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.send.Puts;
import io.tensorrelay.reactive.engine.send.SendWindow;
import io.tensorrelay.reactive.engine.wire.Cause;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Operators;
import reactor.util.context.Context;

/// One subscription to `send`: it turns elements into puts, and emits their completions in order.
///
/// It asks its publisher only for what the receiver has asked for, plus one, so a slow receiver
/// slows the producer itself. The Reactive Streams methods may be called from any thread, and pass
/// their work to the loop.
final class Sending<T>
    implements CoreSubscriber<T>, Subscription, Put.Listener, Put.Target, Feeder {
  /// A grant is for a run of small elements, which spreads the cost of reaching a stream's state.
  private static final long RUN_BYTES = 64 << 10;

  private final Loop loop;
  private final Puts puts;
  private final RelaySettings.Flow flow;
  private final Put.Target target;
  private final Function<T, Message> asMessage;
  private final TransferOptions options;
  private final CoreSubscriber<? super Completion> downstream;
  private final Context context;

  /// Puts whose completions have not been emitted. A cancelling thread revokes them itself.
  private final Queue<Put> pending = new ConcurrentLinkedQueue<>();

  private volatile @Nullable Subscription upstream;
  private volatile boolean stopped;
  private volatile boolean cancelled;

  private @Nullable Outbox outbox;

  /// The window that counts it, while it has unfinished elements.
  private @Nullable SendWindow held;

  private long demand;
  private long asked;
  private long queued;
  private long emitted;
  private long elementBytes = -1;
  private boolean fromHost;
  private boolean started;
  private boolean inLine;
  private boolean hadGrant;
  private boolean offered;
  private boolean sourceEnded;
  private boolean terminated;
  private @Nullable Throwable error;

  Sending(
      Loop loop,
      Puts puts,
      RelaySettings.Flow flow,
      Put.Target target,
      Function<T, Message> asMessage,
      TransferOptions options,
      CoreSubscriber<? super Completion> downstream) {
    this.loop = loop;
    this.puts = puts;
    this.flow = flow;
    this.target = target;
    this.asMessage = asMessage;
    this.options = options;
    this.downstream = downstream;
    this.context = Operators.enableOnDiscard(downstream.currentContext(), Discards::closeElement);
  }

  @Override
  public Context currentContext() {
    return context;
  }

  @Override
  public void onSubscribe(Subscription subscription) {
    if (Operators.validate(upstream, subscription)) {
      upstream = subscription;
      downstream.onSubscribe(this);
      loop.execute(Operation.of(this::start, this::abort));
    }
  }

  @Override
  public void onNext(T element) {
    try (Message message = asMessage.apply(element)) {
      if (!stopped) {
        Put.Kind kind = options.timeout() == null ? Put.Kind.PATIENT_ELEMENT : Put.Kind.ELEMENT;
        puts.start(this, message.tensors(), message.attributes(), kind, options, this);
      }
    } catch (RuntimeException e) {
      stopSource();
      onError(e);
    }
  }

  @Override
  public void onError(Throwable failure) {
    loop.execute(Operation.of(() -> onSourceEnded(failure), this::abort));
  }

  @Override
  public void onComplete() {
    if (!stopped) {
      loop.execute(Operation.of(() -> onSourceEnded(null), this::abort));
    }
  }

  @Override
  public void request(long n) {
    if (Operators.validate(n)) {
      loop.execute(() -> {
        demand = Operators.addCap(demand, n);
        pull();
      });
    }
  }

  @Override
  public void cancel() {
    cancelled = true;
    stopSource();
    disposeNewestFirst(pending.stream());
    loop.execute(() -> terminate(null));
  }

  @Override
  public @Nullable Runnable watch(Put put) {
    return target.watch(put);
  }

  @Override
  public void onCreated(Put put) {
    pending.add(put);
    if (stopped) {
      put.dispose();
    }
  }

  @Override
  public void onQueued(Put put) {
    queued++;
    fromHost = put.isFromHost();
    elementBytes = Math.max(put.bytes(), elementBytes - elementBytes / 8);
    hold(terminated ? null : outbox().window(fromHost));
    pull();
  }

  @Override
  public void onOutcome(
      Put put, @Nullable Completion completion, @Nullable RuntimeException failure) {
    offered |= put.wasOffered();
    if (failure != null) {
      stopSource();
      sourceEnded = true;
      // What is behind it must not arrive, or the receiver would see a gap.
      disposeNewestFirst(pending.stream().dropWhile(earlier -> !earlier.equals(put)).skip(1));
    }
    drain();
  }

  @Override
  public void onDemand() {
    pull();
  }

  @Override
  public long onGrant(long most) {
    inLine = false;
    long count = sourceEnded || stopped ? 0 : Math.min(most, wanted(runLength()));
    hadGrant |= count > 0;
    return ask(count);
  }

  @Override
  public boolean hasQueued() {
    return hadGrant;
  }

  @Override
  public void onClosed(Cause cause) {
    // As a command, so that a completion which is already queued counts first.
    loop.execute(() -> {
      if (!sourceEnded) {
        stopSource();
        onSourceEnded(cause.toError(Arrival.NO));
      }
    });
  }

  /// Looked up once, so that a send ends with its link and does not go on after a gap.
  @Override
  public Outbox outbox() {
    if (outbox == null) {
      outbox = target.outbox();
    }
    return outbox;
  }

  private void start() {
    Cause refusal;
    try {
      refusal = terminated ? null : outbox().attach(this);
    } catch (RelayException unlinked) {
      refusal = _ -> unlinked;
    }
    started = true;
    if (refusal != null) {
      stopSource();
      onSourceEnded(refusal.toError(Arrival.NO));
    }
    pull();
  }

  private void onSourceEnded(@Nullable Throwable failure) {
    if (!sourceEnded) {
      sourceEnded = true;
      error = failure;
      drain();
    }
  }

  private void drain() {
    for (Put head; !terminated && (head = pending.peek()) != null && head.isSignalled(); ) {
      pending.remove();
      Completion completion = head.completion();
      if (completion == null) {
        terminate(head.error() != null ? head.error() : error);
      } else if (!cancelled) {
        emitted++;
        downstream.onNext(completion);
      }
    }
    if (emitted == queued) {
      hold(null);
    }
    if (sourceEnded && pending.isEmpty()) {
      terminate(error);
    }
    pull();
  }

  private void pull() {
    if (!started || inLine || sourceEnded || stopped) {
      return;
    }
    if (elementBytes < 0 || !outbox().isCrowded()) {
      // In batches while much is under way, whose completions will bring this back.
      long window = window();
      ask(queued - emitted > window - window / 8 ? 0 : wanted(window));
    } else if (wanted(runLength()) > 0) {
      inLine = true;
      outbox().awaitGrant(this);
    }
  }

  /// How many more elements to ask for, if `window` may be unfinished.
  private long wanted(long window) {
    long wanted = Math.min(outbox().spareDemand(), Integer.MAX_VALUE) + 1 - (asked - queued);
    return Math.max(0, Math.min(wanted, Math.min(window - (asked - emitted), demand - asked)));
  }

  private long ask(long count) {
    if (count > 0) {
      asked += count;
      try {
        requireNonNull(upstream).request(count);
      } catch (Throwable e) {
        stopSource();
        onSourceEnded(e);
      }
    }
    return count;
  }

  private long runLength() {
    int credits = flow.credits();
    return Math.max(1, Math.min(credits / 4, RUN_BYTES / Math.max(1, elementBytes)));
  }

  /// How many elements may be unfinished: enough to fill the credits, and to make one while one
  /// moves.
  private long window() {
    if (elementBytes < 0) {
      return 1;
    }
    // Streams that queue for the same credits share them, or each would fill a window.
    int share = flow.credits() / Math.max(1, outbox().contenders());
    return Math.min(Math.max(2, share), outbox().window(fromHost).elements(elementBytes));
  }

  private void hold(@Nullable SendWindow window) {
    if (held != null) {
      held.countHolders(-1);
    }
    held = window;
    if (window != null) {
      window.countHolders(1);
    }
  }

  /// In this order, so that taking one back never lets a later one through.
  private static void disposeNewestFirst(Stream<Put> puts) {
    puts.toList().reversed().forEach(Put::dispose);
  }

  private void stopSource() {
    if (!stopped) {
      stopped = true;
      Loop.guarded(requireNonNull(upstream)::cancel);
    }
  }

  private void abort(RelayException failure) {
    stopSource();
    disposeNewestFirst(pending.stream());
    terminate(failure);
  }

  private void terminate(@Nullable Throwable failure) {
    if (terminated) {
      return;
    }
    terminated = true;
    hold(null);
    lookUpOutbox();
    boolean finished = sourceEnded && pending.isEmpty() && !cancelled;
    try {
      // Sending it all again would repeat what has arrived.
      if (failure instanceof RelayException error
          && (offered
              || pending.stream().anyMatch(Put::wasOffered)
              || (outbox != null && outbox.owner().mayBeSeen()))) {
        error.afterProgress();
      }
      if (outbox != null) {
        outbox.detach(this);
        outbox.owner().onSendEnded(failure, failure == null && !finished, options.keepOpen());
      }
    } finally {
      signalEnd(failure);
    }
  }

  /// A send that ends before it has started still ends its stream.
  private void lookUpOutbox() {
    try {
      var _ = outbox();
    } catch (RelayException unlinked) {
      // There is no stream to end.
    }
  }

  private void signalEnd(@Nullable Throwable failure) {
    if (cancelled) {
      return;
    }
    if (failure != null) {
      downstream.onError(failure);
    } else {
      downstream.onComplete();
    }
  }
}
