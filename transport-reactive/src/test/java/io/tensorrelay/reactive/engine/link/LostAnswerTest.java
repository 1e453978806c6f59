package io.tensorrelay.reactive.engine.link;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Poller;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import reactor.util.retry.Retry;

/// A keyed put whose answer went down with its link is delivered once, or its retry fails.
class LostAnswerTest {
  private static final TransferOptions KEYED = TransferOptions.keyed("step-7");

  @AutoClose final Meeting meeting = new Meeting();
  private final List<Integer> arrived = new CopyOnWriteArrayList<>();
  private Relay sender;
  private Relay receiver;

  private RelayBuilder builder(int rank) {
    return meeting.builder(rank, 2).retryWindow(8);
  }

  private void receive(Relay relay) {
    receiver = relay;
    relay
        .receive()
        .map(Numbered::take)
        .retryWhen(
            Retry.fixedDelay(500, Duration.ofMillis(10))
                .filter(PeerLostException.class::isInstance))
        .onErrorComplete()
        .subscribe(arrived::add);
  }

  @BeforeEach
  void loseTheAnswer() {
    var first = meeting.start(builder(0));
    receive(meeting.connect(builder(1)));
    sender = first.join();
    Numbered.put(sender, 1).block(Meeting.LIMIT);
    ReactiveRelay relay = (ReactiveRelay) sender;
    Link link = relay.neighbours().find(1);
    Loop loop = relay.engine().loop();
    // A poller runs behind the link's, which has then made the offer and read no answer.
    loop.execute(() ->
        loop.add(
            new Poller() {
              @Override
              public int poll() {
                if (link.sender().credits().inUse() > 0) {
                  Pair.await(() -> arrived.contains(7), () -> arrived);
                  loop.remove(this);
                  link.lose("it was cut off");
                }
                return 0;
              }

              @Override
              public boolean isBusy() {
                return false;
              }
            }));
    assertThatThrownBy(() -> Numbered.put(sender, sender, 7, KEYED).block(Meeting.LIMIT))
        .isInstanceOfSatisfying(
            PeerLostException.class, error -> assertThat(error.isSafeToRetry()).isTrue());
  }

  private Completion put(int number, TransferOptions options) {
    return Numbered.put(sender, sender, number, options)
        .retryWhen(RelayRetry.safe(500, Duration.ofMillis(5)).maxBackoff(Duration.ofMillis(50)))
        .block(Meeting.LIMIT);
  }

  private void assertRetryFails(String why) {
    assertThatThrownBy(() -> put(7, KEYED))
        .hasMessageContaining(why)
        .isInstanceOfSatisfying(
            PeerLostException.class, error -> assertThat(error.isSafeToRetry()).isFalse());
    assertThat(arrived).containsOnlyOnce(7);
  }

  @Test
  void aRetryWithinTheWindowIsADuplicate() {
    put(2, TransferOptions.keyed("another"));

    assertThat(put(7, KEYED).duplicate()).isTrue();
    assertThat(arrived).containsOnlyOnce(7);
  }

  @Test
  void aRetryBeyondTheWindowFails() {
    IntStream.range(10, 20).forEach(number -> put(number, TransferOptions.keyed("" + number)));

    assertRetryFails("has left its retryWindow");
  }

  @Test
  void aRetryToAProcessThatHasRestartedFails() {
    receiver.closeGracefully(Duration.ZERO).block(Meeting.LIMIT);
    receive(meeting.connect(builder(1)));

    assertRetryFails("it has restarted");
  }
}
