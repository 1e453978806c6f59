package io.tensorrelay.reactive.engine.link;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.support.Proxy;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/// A get on `tcp` that ends while the socket is reading a chunk straight into its destination.
class InPlaceReadTest {
  private static final int BYTES = 4 << 20;
  private static final int PASSED = 400_000;

  private final Meeting meeting = new Meeting();
  private final CompletableFuture<Void> gate = new CompletableFuture<>();
  private Relay receiver;
  private Relay sender;
  private Proxy proxy;
  private Tensor destination;
  private MemorySegment bytes;
  private CompletableFuture<?> get;

  @BeforeEach
  void stallInTheFirstChunk() throws IOException {
    receiver = meeting.connect(meeting.builder(0, 2).transport("tcp").waitFor());
    proxy = meeting.divert(0);
    sender = meeting.connect(meeting.builder(1, 2).transport("tcp").waitFor(0));
    Meeting.deliver(sender, receiver, 64);
    AtomicLong carried = new AtomicLong();
    proxy.rewriteInbound(read -> {
      if (carried.getAndAdd(read.length) > PASSED) {
        gate.join();
      }
      return read;
    });
    destination = receiver.allocate(DType.UINT8, Shape.of(BYTES));
    bytes = destination.segment().fill((byte) 0);
    try (Tensor source = sender.allocate(DType.UINT8, Shape.of(BYTES))) {
      source.segment().fill((byte) 1);
      Offer offer = sender.prepare(source).block(Meeting.LIMIT).offer();
      get = receiver.get(offer, destination).toFuture();
    }
    Pair.await(() -> bytes.get(ValueLayout.JAVA_BYTE, PASSED - 10_000) == 1, () -> "unwritten");
  }

  @AfterEach
  void close() throws IOException {
    gate.complete(null);
    destination.close();
    meeting.close();
    proxy.close();
  }

  @Test
  void aCancelledGetHoldsItsDestinationUntilTheChunkHasDrainedElsewhere() {
    get.cancel(true);
    CompletableFuture<?> released = destination.released().toFuture();
    // A round trip through the loop, behind the cancel.
    Pair.stats(receiver);
    assertThat(released).isNotDone();

    gate.complete(null);

    assertThat(released).succeedsWithin(Meeting.LIMIT);
    Meeting.deliver(sender, receiver, BYTES);
    assertUntouchedFrom(2 * PASSED);
  }

  @Test
  void theRestOfAChunkIsNotWrittenAfterItsLinkWasDropped() {
    receiver.closeGracefully(Duration.ZERO).subscribe();
    assertThat(get).failsWithin(Meeting.LIMIT);
    destination.released().block(Meeting.LIMIT);
    bytes.fill((byte) 0);

    gate.complete(null);

    // A relay has closed when it has read its sockets to their ends.
    receiver.closeGracefully(Duration.ZERO).block(Meeting.LIMIT);
    assertUntouchedFrom(0);
  }

  private void assertUntouchedFrom(int offset) {
    MemorySegment zeros = MemorySegment.ofArray(new byte[BYTES - offset]);
    assertThat(bytes.asSlice(offset).mismatch(zeros)).isEqualTo(-1);
  }
}
