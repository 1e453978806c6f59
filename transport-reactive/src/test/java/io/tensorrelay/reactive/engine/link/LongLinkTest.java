package io.tensorrelay.reactive.engine.link;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.support.Proxy;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Mono;

/// Chunks that do not wait for ACCEPT, on a real socket whose answers are delayed.
class LongLinkTest {
  private static final int BYTES = (3 << 20) + 5;
  private static final Duration DELAY = Duration.ofMillis(5);

  private final Meeting meeting = new Meeting();
  private final AtomicLong carried = new AtomicLong();
  private final BlockingQueue<Tensor> received = new LinkedBlockingQueue<>();
  private volatile CompletableFuture<Void> answers = CompletableFuture.completedFuture(null);
  private Proxy proxy;
  private Relay receiver;
  private Relay sender;

  @BeforeEach
  void connect() throws IOException, InterruptedException {
    receiver =
        meeting.connect(
            meeting.builder(0, 2).transport("tcp").receiveBudget(BYTES, 1L << 30).waitFor());
    proxy = meeting.divert(0);
    proxy.rewriteInbound(bytes -> {
      carried.addAndGet(bytes.length);
      return bytes;
    });
    proxy.rewriteOutbound(bytes -> {
      answers.join();
      return Mono.just(bytes).delayElement(DELAY).block();
    });
    sender = meeting.connect(meeting.builder(1, 2).transport("tcp"));
    receiver.receive(1).onErrorComplete().subscribe(received::add);
    // Leaves the receiver's pool with memory of this size.
    put(0).join();
    assertThat(Numbered.take(received.take())).isZero();
  }

  @AfterEach
  void close() throws IOException {
    answers.complete(null);
    try {
      Pair.awaitIdle(sender, receiver);
    } finally {
      meeting.close();
      proxy.close();
    }
  }

  private CompletableFuture<Completion> put(int number) {
    try (Tensor tensor = Numbered.tensor(sender, number, BYTES, Device.cpu())) {
      return sender.put(0, tensor).toFuture();
    }
  }

  private void awaitCarried(long bytes) {
    Pair.await(() -> carried.get() >= bytes, carried::get);
  }

  @Test
  void aTensorArrivesBeforeItsSenderHasHeardAnything() throws InterruptedException {
    answers = new CompletableFuture<>();

    CompletableFuture<Completion> put = put(1);

    assertThat(Numbered.take(received.take())).isEqualTo(1);
    assertThat(put).isNotDone();
    answers.complete(null);
    assertThat(put.join().bytes()).isEqualTo(BYTES);
  }

  @Test
  void whatIsOverTheBudgetTakesNoMemoryHoldsUpNoOtherStreamAndComesLater()
      throws InterruptedException {
    put(1).join();
    Tensor held = received.take();
    long before = carried.get();
    answers = new CompletableFuture<>();
    List<CompletableFuture<Completion>> puts = IntStream.range(2, 6).mapToObj(this::put).toList();
    awaitCarried(before + 4L * BYTES);
    answers.complete(null);

    try (TensorStream out = sender.stream(0, "other");
        TensorStream in = receiver.stream(1, "other");
        Tensor tensor = Numbered.tensor(sender, 9, BYTES, Device.cpu())) {
      CompletableFuture<Integer> arrived = in.receive().next().map(Numbered::take).toFuture();
      out.put(tensor).block();
      assertThat(arrived.join()).isEqualTo(9);
    }
    assertThat(Pair.stats(receiver).tensorBytes()).isEqualTo(BYTES);
    assertThat(puts).noneMatch(CompletableFuture::isDone);

    assertThat(Numbered.take(held)).isEqualTo(1);
    for (int number = 2; number < 6; number++) {
      assertThat(Numbered.take(received.take())).isEqualTo(number);
    }
    puts.forEach(CompletableFuture::join);
  }

  @Test
  void aStreamThatHasStalledWastesNoMore() throws InterruptedException {
    put(1).join();
    Tensor held = received.take();
    CompletableFuture<Completion> stalled = put(2);
    Pair.await(
        () -> Pair.stats(receiver).incoming() == 1 && Pair.stats(sender).creditsInUse() == 0,
        () -> Pair.stats(sender));
    CompletableFuture<Completion> next = put(3);
    Pair.await(() -> Pair.stats(receiver).incoming() == 2, () -> Pair.stats(receiver));
    long before = carried.get();

    held.close();
    assertThat(Numbered.take(received.take())).isEqualTo(2);
    assertThat(Numbered.take(received.take())).isEqualTo(3);

    CompletableFuture.allOf(stalled, next).join();
    assertThat(carried.get() - before).isBetween(2L * BYTES, 2L * BYTES + 4096);
  }

  @Test
  void aPutThatIsCancelledWhileItsChunksAreSkippedNeverArrives() throws InterruptedException {
    put(1).join();
    Tensor held = received.take();
    long before = carried.get();
    answers = new CompletableFuture<>();
    CompletableFuture<Completion> cancelled = put(2);
    awaitCarried(before + BYTES / 2);
    // The proxy may carry the whole put before the receiver has read its offer and found no budget.
    Pair.await(() -> Pair.stats(receiver).incoming() == 1, () -> Pair.stats(receiver));

    cancelled.cancel(false);
    answers.complete(null);
    held.close();

    put(3).join();
    assertThat(Numbered.take(received.take())).isEqualTo(3);
  }
}
