package io.tensorrelay.reactive.collective;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.wire.Limits;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/// Carries notices between a group's members, on one stream of their relay to each. For the loop.
final class Control {
  private static final String STREAM = "group";
  private static final String NOTICE = "notice";
  private static final TransferOptions PATIENT =
      TransferOptions.within(ChronoUnit.FOREVER.getDuration());

  /// Hears from the other members, on the loop.
  interface Listener {
    void onNotice(int rank, Notice notice);

    /// Nothing more will come from this rank, or reach it.
    void onSilenced(int rank, Throwable why);
  }

  private final Map<Integer, TensorStream> streams = new HashMap<>();
  private final Listener listener;

  Control(Listener listener) {
    this.listener = listener;
  }

  void open(Relay members) {
    for (int rank = 0; rank < members.worldSize(); rank++) {
      if (rank != members.rank()) {
        streams.put(rank, members.stream(rank, STREAM));
      }
    }
    streams.forEach((rank, stream) ->
        stream
            .messages()
            .subscribe(
                message -> onMessage(rank, message),
                error -> listener.onSilenced(rank, error),
                () ->
                    listener.onSilenced(
                        rank,
                        new RelayClosedException("rank " + rank + " has closed", Arrival.NO))));
  }

  private void onMessage(int rank, Message message) {
    try (message) {
      listener.onNotice(rank, Notice.parse(message.attributes().getOrDefault(NOTICE, "")));
    } catch (RuntimeException e) {
      listener.onSilenced(
          rank,
          new PeerLostException(
              "rank " + rank + " broke the group's protocol: " + Limits.printable(e.toString()),
              rank,
              Arrival.NO));
    }
  }

  void tell(int rank, Notice notice) {
    var _ =
        requireNonNull(streams.get(rank))
            .put(Message.of(List.of(), Map.of(NOTICE, notice.encode())), PATIENT)
            .subscribe(null, error -> listener.onSilenced(rank, error));
  }

  Set<Integer> peers() {
    return streams.keySet();
  }
}
