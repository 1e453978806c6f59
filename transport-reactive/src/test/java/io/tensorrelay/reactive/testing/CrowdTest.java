package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;

/// Far more sending streams than credits.
@Tag("slow")
class CrowdTest {
  private static final int CREDITS = 16;
  private static final int STREAMS = 300;
  private static final int EACH = 100;

  private final TestRelays relays = TestRelays.pair(builder -> builder.credits(CREDITS));
  private final Relay sender = relays.rank(0);
  private final int[] arrived = new int[STREAMS];
  private final List<Disposable> sends = new ArrayList<>();
  private final List<Throwable> errors = new ArrayList<>();
  private Runnable onArrival = () -> {};
  private int made;
  private int total;

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void elementsAreMadeOnlyWhenTheirTurnIsNear() {
    List<Integer> ahead = new ArrayList<>();
    onArrival = () -> ahead.add(made - total);

    run(_ -> Numbered.range(sender, EACH));

    assertThat(arrived).containsOnly(EACH);
    // Every stream makes its first element at once.
    assertThat(ahead.subList(3 * STREAMS, STREAMS * EACH / 2))
        .allMatch(count -> count <= 3 * CREDITS);
  }

  @Test
  void noStreamGetsFarAheadOfAnother() {
    List<Integer> leads = new ArrayList<>();
    onArrival =
        () -> {
          var counts = Arrays.stream(arrived).summaryStatistics();
          leads.add(counts.getMax() - counts.getMin());
        };

    run(_ -> Numbered.range(sender, EACH));

    // The first stream fills a window before there is a crowd, and may then be a turn ahead.
    assertThat(leads).hasSize(STREAMS * EACH).allMatch(lead -> lead <= CREDITS + CREDITS / 4);
  }

  @Test
  void publishersThatWasteTheirTurnHoldUpNobody() {
    run(i -> Numbered.range(sender, i < 200 ? 2 : EACH).concatWith(Flux.never()));

    assertThat(Arrays.copyOfRange(arrived, 200, STREAMS)).containsOnly(EACH);
    sends.forEach(Disposable::dispose);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aBacklogOfPutsOrOfShortSendsDoesNotStarveTheLine(boolean asSends) {
    int backlog = 4000;
    List<Integer> totals = new ArrayList<>();
    // Enough of them to keep a put waiting for every credit.
    List<TensorStream> rivals =
        IntStream.range(0, 4 * CREDITS).mapToObj(i -> sender.stream(1, "rival" + i)).toList();
    for (TensorStream rival : rivals) {
      TensorStream in = relays.rank(1).stream(0, rival.name());
      in.receive().map(Numbered::take).doFinally(_ -> in.close()).subscribe(_ -> totals.add(total));
    }
    TransferOptions options = TransferOptions.DEFAULT.keepingOpen();
    onArrival =
        () -> {
          for (int i = 0; total == 3 * STREAMS && i < backlog; i++) {
            TensorStream rival = rivals.get(i % rivals.size());
            Flux.from(
                    asSends
                        ? rival.send(Numbered.range(sender, 1), options)
                        : Numbered.put(sender, rival, i, TransferOptions.DEFAULT))
                .subscribe();
          }
        };

    run(_ -> Numbered.range(sender, EACH));

    assertThat(totals).hasSize(backlog);
    assertThat(totals.get(backlog * 3 / 4) - totals.get(backlog / 4)).isGreaterThan(backlog / 4);
    rivals.forEach(TensorStream::close);
  }

  @Test
  void sendsThatWaitInLineCanBeCancelled() {
    onArrival =
        () -> {
          if (total == 3 * STREAMS) {
            sends.subList(1, STREAMS).forEach(Disposable::dispose);
          }
        };

    run(_ -> Numbered.range(sender, EACH));

    assertThat(arrived[0]).isEqualTo(EACH);
    assertThat(total).isLessThan(4 * STREAMS);
  }

  @Test
  void sendsThatWaitInLineFailWithTheirLink() {
    onArrival =
        () -> {
          if (total == 3 * STREAMS) {
            relays.pause(1);
          }
        };
    run(_ -> Numbered.range(sender, EACH));

    relays.kill(1);

    assertThat(errors).hasSize(STREAMS).hasOnlyElementsOfType(PeerLostException.class);
  }

  /// Starts all the sends in one turn, and returns when nothing more can move.
  private void run(IntFunction<Flux<Tensor>> sources) {
    List<TensorStream> streams = IntStream.range(0, STREAMS).mapToObj(this::open).toList();
    relays.pause(0);
    for (int i = 0; i < STREAMS; i++) {
      TensorStream stream = streams.get(i);
      sends.add(
          stream
              .send(sources.apply(i).doOnNext(_ -> made++))
              .doFinally(_ -> stream.close())
              .subscribe(_ -> {}, errors::add));
    }
    relays.resume(0);
  }

  private TensorStream open(int index) {
    TensorStream in = relays.rank(1).stream(0, "s" + index);
    in.receive()
        .map(Numbered::take)
        .doFinally(_ -> in.close())
        .subscribe(
            number -> {
              // A stream that is out of order stops counting.
              arrived[index] += number == arrived[index] ? 1 : 0;
              total++;
              onArrival.run();
            },
            _ -> {});
    return sender.stream(1, "s" + index);
  }
}
