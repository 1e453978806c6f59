package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;

/// Carries notices between a group's members, on one stream of their relay to each. For the loop.
final class Control {
  private static final String STREAM = "group";
  private static final String NOTICE = "notice";
  private static final String MORE = "more";
  private static final int MAX_JOINED_CHARS = 16 << 20;

  /// Hears from the other members, on the loop.
  interface Listener {
    void onNotice(int rank, Notice notice);

    /// Nothing more will come from this rank, or reach it.
    void onSilenced(int rank, Throwable why);
  }

  private final Map<Integer, Line> lines = new HashMap<>();
  private final Listener listener;

  /// By rank, the pieces so far of a notice that is too long for one message.
  private final Map<Integer, String> begun = new HashMap<>();

  Control(Listener listener) {
    this.listener = listener;
  }

  void open(Relay members) {
    for (int rank = 0; rank < members.worldSize(); rank++) {
      if (rank != members.rank()) {
        lines.put(rank, new Line(rank, members.stream(rank, STREAM)));
      }
    }
    lines.forEach((rank, line) ->
        line.stream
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
      String piece = message.attributes().getOrDefault(NOTICE, "");
      String before = begun.remove(rank);
      String text = before == null ? piece : before + piece;
      if (text.length() > MAX_JOINED_CHARS) {
        throw new ProtocolException("a notice is too long");
      } else if (message.attributes().containsKey(MORE)) {
        begun.put(rank, text);
      } else {
        listener.onNotice(rank, Notice.parse(text));
      }
    } catch (RuntimeException e) {
      listener.onSilenced(
          rank,
          new PeerLostException(
              "rank " + rank + " broke the group's protocol: " + Limits.printable(e.toString()),
              rank,
              Arrival.NO));
    }
  }

  /// A `go` names all the operations that are bound together, so it may take several messages.
  void tell(int rank, Notice notice) {
    Line line = requireNonNull(lines.get(rank));
    String text = notice.encode();
    int from = 0;
    for (; text.length() - from > Notice.MAX_CHARS; from += Notice.MAX_CHARS) {
      line.put(Map.of(NOTICE, text.substring(from, from + Notice.MAX_CHARS), MORE, ""));
    }
    line.put(Map.of(NOTICE, text.substring(from)));
  }

  Set<Integer> peers() {
    return lines.keySet();
  }

  /// The stream to one rank. A pending operation can cause several notices, which are then more
  /// than a stream queues, so the rest wait here.
  private final class Line {
    final int rank;
    final TensorStream stream;
    private final Queue<Map<String, String>> backlog = new ArrayDeque<>(0);
    private int queued;

    Line(int rank, TensorStream stream) {
      this.rank = rank;
      this.stream = stream;
    }

    void put(Map<String, String> attributes) {
      if (queued == Limits.QUEUED_PUTS) {
        backlog.add(attributes);
        return;
      }
      queued++;
      var _ =
          stream
              .put(Message.of(List.of(), attributes), Limits.NO_DEADLINE)
              .subscribe(null, error -> listener.onSilenced(rank, error), this::onArrived);
    }

    private void onArrived() {
      queued--;
      Map<String, String> next = backlog.poll();
      if (next != null) {
        put(next);
      }
    }
  }
}
