package io.tensorrelay.reactive.model;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.reactive.support.Meeting;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/// Relays with threads and sockets that make communicators on the model of NCCL.
class PairedMeshTest {
  private final ModelGpu gpu = new ModelGpu(() -> true);
  private final Meeting meeting = new Meeting();

  @AfterEach
  void close() {
    meeting.close();
    assertThat(gpu.violations()).isEmpty();
  }

  private RelayBuilder builder(int rank, int size) {
    return meeting
        .builder(rank, size)
        .backend(gpu)
        .transport(ModelGpu.PAIRED)
        .idleStrategy(IdleStrategy.PARK);
  }

  @Test
  void aMeshConnects() {
    List<CompletableFuture<Relay>> ranks =
        IntStream.range(0, 4).mapToObj(rank -> meeting.start(builder(rank, 4))).toList();

    for (int rank = 0; rank < 4; rank++) {
      Meeting.deliver(ranks.get(rank).join(), ranks.get((rank + 1) % 4).join(), 1 << 20);
    }
  }

  @Test
  void aPeerThatLeavesInTheMiddleOfAJoinHoldsUpNoOther() {
    Relay first = meeting.connect(builder(0, 3).waitFor());
    CompletableFuture<Void> bothJoining = new CompletableFuture<>();
    CompletableFuture<Void> end = new CompletableFuture<>();
    AtomicInteger joins = new AtomicInteger();
    gpu.nccl().beforePairJoins =
        () -> {
          int count = joins.incrementAndGet();
          if (count == 2) {
            bothJoining.complete(null);
          }
          if (count <= 2) {
            end.join();
          }
        };
    try {
      CompletableFuture<Relay> leaver = meeting.start(builder(1, 3).waitFor(0));
      bothJoining.join();
      leaver.cancel(true);

      Relay other =
          meeting.connect(builder(2, 3).waitFor(0).connectTimeout(Meeting.LIMIT.dividedBy(2)));

      Meeting.deliver(other, first, 1 << 20);
    } finally {
      end.complete(null);
    }
  }
}
