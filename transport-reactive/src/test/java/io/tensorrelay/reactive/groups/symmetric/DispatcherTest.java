package io.tensorrelay.reactive.groups.symmetric;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.groups.collective.Terms;
import io.tensorrelay.spi.Signaller.Step;
import io.tensorrelay.spi.Signaller.Word;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Mono;

/// Barriers on several streams, with the loop stepped by hand and the peers played by the test.
class DispatcherTest {
  // Peer p counts in word 2p, and this rank counts for it in word 2p + 1.
  private static final int SIGNAL = 4;

  private final MemorySegment words = Arena.ofAuto().allocate(JAVA_INT, 5);
  private final Loop loop = new Loop(() -> 0, () -> {}, 0);
  private final HostSignaller signaller = new HostSignaller();
  private final Dispatcher dispatcher = new Dispatcher(loop, signaller, signaller::force);

  @BeforeEach
  void start() {
    loop.add(dispatcher);
  }

  private List<Word> word(int index, int value) {
    return List.of(new Word(new Span(new Region(words, null), 4L * index, 4), value));
  }

  private CompletableFuture<Void> admit(long stream, Step step, boolean barrier) {
    Terms terms = new Terms(1000, stream, null, false);
    return Mono.<Void>create(
            sink -> {
              Request request = new Request(dispatcher, "it", step, terms, true, List.of(), sink);
              if (barrier) {
                dispatcher.admitBarrier(request);
              } else {
                dispatcher.admit(request);
              }
            })
        .toFuture();
  }

  private CompletableFuture<Void> barrier(long stream, int peer, int count) {
    return admit(stream, new Step(null, word(2 * peer + 1, count), word(2 * peer, count)), true);
  }

  private CompletableFuture<Void> awaitSignal(long stream) {
    return admit(stream, new Step(null, List.of(), word(SIGNAL, 1)), false);
  }

  private void turn() {
    IntStream.range(0, 10).forEach(_ -> loop.turn());
  }

  @Test
  void aBarrierDoesNotOvertakeAnEarlierOneWithTheSamePeerOnAnotherStream() {
    words.setAtIndex(JAVA_INT, 0, 2);
    words.setAtIndex(JAVA_INT, 2, 1);
    var _ = awaitSignal(1);
    CompletableFuture<Void> first = barrier(1, 0, 1);
    CompletableFuture<Void> second = barrier(2, 0, 2);
    CompletableFuture<Void> withAnother = barrier(3, 1, 1);
    turn();
    assertThat(words.getAtIndex(JAVA_INT, 1)).isZero();
    assertThat(withAnother).isCompleted();

    words.setAtIndex(JAVA_INT, SIGNAL, 1);
    turn();
    assertThat(words.getAtIndex(JAVA_INT, 1)).isEqualTo(2);
    assertThat(CompletableFuture.allOf(first, second)).isCompleted();
  }

  @Test
  void aRefusedBarrierIsNotCountedForThePeerByTheNext() {
    words.setAtIndex(JAVA_INT, SIGNAL, 1);
    for (int i = 0; i < 65_536; i++) {
      var _ = awaitSignal(1);
    }
    assertThat(barrier(2, 0, 1)).isCompletedExceptionally();
    turn();
    CompletableFuture<Void> again = barrier(2, 0, 2);
    turn();
    assertThat(words.getAtIndex(JAVA_INT, 1)).isZero();
    assertThat(again.exceptionNow()).hasMessageContaining("poisoned");
  }
}
