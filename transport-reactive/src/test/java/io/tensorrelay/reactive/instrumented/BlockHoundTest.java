package io.tensorrelay.reactive.instrumented;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.netty.util.concurrent.GlobalEventExecutor;
import io.tensorrelay.IdleStrategy;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.LoopThread;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.blockhound.BlockHound;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Schedulers;

/// The relay's thread makes no blocking call. BlockHound sees those of the JDK, not native ones.
@Tag("instrumented")
class BlockHoundTest {
  private static final Queue<Throwable> BLOCKED = new ConcurrentLinkedQueue<>();

  @BeforeAll
  static void install() {
    // Recorded and not thrown, since the loop would catch it. No exemptions of Netty's or
    // Reactor's.
    BlockHound.builder()
        .nonBlockingThreadPredicate(_ -> thread -> thread instanceof LoopThread)
        // It takes a lock that all relays share, but only a rare clash there would park.
        .markAsBlocking(GlobalEventExecutor.class, "execute", "(Ljava/lang/Runnable;)V")
        .blockingMethodCallback(method -> {
          // An idle loop yields and spins on purpose, and that waits for nothing.
          if (!method.getName().startsWith("yield") && !isIdleSpin()) {
            BLOCKED.add(new Throwable(method.toString()));
          }
        })
        .install();
  }

  private static boolean isIdleSpin() {
    return StackWalker.getInstance()
        .walk(frames ->
            frames
                .map(frame -> frame.getClassName() + "." + frame.getMethodName())
                .dropWhile(name -> !name.equals("java.lang.Thread.onSpinWait"))
                .skip(1)
                .limit(1)
                .anyMatch(caller -> caller.equals(LoopThread.class.getName() + ".idle")));
  }

  @BeforeEach
  void forget() {
    BLOCKED.clear();
  }

  @ParameterizedTest
  @ValueSource(strings = {"shm", "tcp"})
  void connectingTransferringAndClosingNeverBlock(String transport) {
    Set<Thread> signalled = ConcurrentHashMap.newKeySet();
    try (Pair pair =
        Pair.connect(builder -> builder.transport(transport).secret("shared").poolCacheBytes(0))) {
      pair.b().serve(in -> in.send(in.receive()));
      TensorStream stream = pair.a().stream(1, "echo");
      // The pools grow and shrink for these, and the last is staged.
      List<Tensor> tensors = new ArrayList<>();
      IntStream.of(0, 64, 100_000, 3 << 20, 9 << 20)
          .forEach(bytes -> tensors.add(Numbered.tensor(pair.a(), 1, bytes, Device.cpu())));
      tensors.add(
          Tensor.wrap(Arena.ofAuto().allocate(9 << 20), DType.UINT8, Shape.of(9 << 20))
              .named("2")
              .copyFrom(Numbered.bytes(2, 9 << 20)));
      CompletableFuture<List<Integer>> echoed =
          stream
              .receive()
              .doOnEach(_ -> signalled.add(Thread.currentThread()))
              .map(Numbered::take)
              .collectList()
              .toFuture();
      stream
          .send(Flux.fromIterable(tensors))
          .doOnEach(_ -> signalled.add(Thread.currentThread()))
          .blockLast(Meeting.LIMIT);
      assertThat(echoed.join()).containsExactly(1, 1, 1, 1, 1, 2);

      try (Tensor source = Numbered.tensor(pair.a(), 3, 5 << 20, Device.cpu());
          Tensor destination = pair.b().allocate(DType.UINT8, source.shape())) {
        pair.b()
            .get(pair.a().prepare(source).block(Meeting.LIMIT).offer(), destination)
            .block(Meeting.LIMIT);
        pair.a().put(source).subscribe().dispose();
        assertThatThrownBy(() ->
                pair.a()
                    .put(source, TransferOptions.within(Duration.ofMillis(5)))
                    .block(Meeting.LIMIT))
            .isInstanceOf(RelayTimeoutException.class);
      }
      Pair.awaitIdle(pair.a(), pair.b());
    }

    assertThat(signalled).isNotEmpty().allMatch(Schedulers::isNonBlockingThread);
    AssertionError failure = new AssertionError("the relay's thread blocked");
    BLOCKED.forEach(failure::addSuppressed);
    if (!BLOCKED.isEmpty()) {
      throw failure;
    }
  }

  /// The default strategy spins only if a turn takes under 5 us, which depends on the machine.
  @Test
  void spinningWhileIdleIsNotBlocking() {
    try (Pair pair =
        Pair.connect(builder -> builder.transport("shm").idleStrategy(IdleStrategy.SPIN))) {
      CompletableFuture<Integer> arrived = pair.b().receive().next().map(Numbered::take).toFuture();
      Numbered.put(pair.a(), 1).block(Meeting.LIMIT);
      assertThat(arrived.join()).isEqualTo(1);
    }

    assertThat(BLOCKED.peek()).isNull();
  }

  @Test
  void aBlockingCallbackIsCaught() {
    try (Pair pair = Pair.connect(builder -> builder.transport("shm"))) {
      CompletableFuture<Integer> arrived =
          pair.b().receive().next().map(BlockHoundTest::takeSlowly).toFuture();
      Numbered.put(pair.a(), 1).block(Meeting.LIMIT);

      assertThat(arrived.join()).isEqualTo(1);
      assertThat(BLOCKED)
          .filteredOn(call -> Arrays.toString(call.getStackTrace()).contains("takeSlowly"))
          .anySatisfy(call -> assertThat(call).hasMessageContaining("park"))
          .anySatisfy(call -> assertThat(call).hasMessageContaining("onSpinWait"));
    }
  }

  private static int takeSlowly(Tensor tensor) {
    LockSupport.parkNanos(1);
    Thread.onSpinWait();
    return Numbered.take(tensor);
  }
}
