package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/// What the members of a group tell each other.
///
/// Notices go on a stream named `group`, as messages whose attribute `notice` has one field a line.
/// Lists are joined by `;`. A leg is `s` or `r`, the peer (-1 for any), the tag, and words such as
/// `float32 x 4`, joined by `,`. A notice of over 60 KiB is cut into several messages, and all but
/// the last also have the attribute `more`.
///
/// - `announce`, to rank 0: id; what must be equal on all ranks, or nothing; the legs of its
///   collectives; its sends and receives, as legs.
/// - `skip`, to rank 0: id of a collective that was cancelled before it was ready, or refused;
///   optionally why it was refused.
/// - `withdraw`, `ask`, to rank 0: id.
/// - `go`, from rank 0: the ids to post as one group; their transfers in order, each
///   `id,index,peer`.
/// - `refuse`, from rank 0: id; `MISMATCH`, `CANCELLED` or `CLOSED`; text.
/// - `missing`, from rank 0, after `ask`: id; the ranks that it waits for, in words.
/// - `meet`, to rank 0: id; `true` as the rank comes to a split, `false` to leave it again.
/// - `met`, from rank 0: id; `true` if all ranks have come, `false` if this one has left in time.
/// - `leave`, to all: how many collectives it posted unannounced.
/// - `abort`, to all, and echoed by each: the rank that was lost, or -1; text.
///
/// A refused send or receive is announced with words that equal no other leg's, so that its pairing
/// is a mismatch.
sealed interface Notice {
  /// What fits in a message's attributes.
  int MAX_CHARS = 60 << 10;

  String encode();

  /// To the coordinator: this rank is ready for an operation.
  ///
  /// @param collective what must be equal on all ranks, or empty if it has only transfers
  /// @param sides the sends and receives within its collectives
  record Announce(
      long id, String collective, List<TransferSide> sides, List<TransferSide> transfers)
      implements Notice {
    @Override
    public String encode() {
      return "announce\n"
          + id
          + "\n"
          + collective
          + "\n"
          + join(sides, TransferSide::encode)
          + "\n"
          + join(transfers, TransferSide::encode);
    }
  }

  /// To the coordinator: this rank's next collective was cancelled before it was ready, or refused.
  ///
  /// @param refusal why it was refused, or empty
  record Skip(long id, String refusal) implements Notice {
    @Override
    public String encode() {
      return "skip\n" + id + "\n" + Limits.printable(refusal);
    }
  }

  /// To the coordinator: drop this operation, unless it has been told to go.
  record Withdraw(long id) implements Notice {
    @Override
    public String encode() {
      return "withdraw\n" + id;
    }
  }

  /// To the coordinator: whom does this operation wait for?
  record Ask(long id) implements Notice {
    @Override
    public String encode() {
      return "ask\n" + id;
    }
  }

  /// From the coordinator: the ranks that have not announced this collective.
  record Missing(long id, String ranks) implements Notice {
    @Override
    public String encode() {
      return "missing\n" + id + "\n" + ranks;
    }
  }

  /// From the coordinator: post these operations as one group, with their transfers in this order.
  record Go(List<Long> ids, List<Pairing> transfers) implements Notice {
    @Override
    public String encode() {
      return "go\n" + join(ids, String::valueOf) + "\n" + join(transfers, Pairing::encode);
    }
  }

  /// An operation's transfer, and the rank on its other side.
  record Pairing(long id, int index, int peer) {
    String encode() {
      return id + "," + index + "," + peer;
    }

    static Pairing parse(String text) {
      String[] fields = text.split(",", -1);
      return new Pairing(
          Long.parseLong(fields[0]), Integer.parseInt(fields[1]), Integer.parseInt(fields[2]));
    }
  }

  /// From the coordinator: this operation will not run.
  record Refuse(long id, Ground ground, String text) implements Notice {
    @Override
    public String encode() {
      return "refuse\n" + id + "\n" + ground + "\n" + Limits.printable(text);
    }

    RelayException toError() {
      return switch (ground) {
        case MISMATCH -> new MismatchException(text);
        case CANCELLED -> new PeerCancelledException(text, text, false, Arrival.NO);
        case CLOSED -> new RelayClosedException(text, Arrival.NO);
      };
    }
  }

  /// Why an operation is refused.
  enum Ground {
    MISMATCH,
    CANCELLED,
    CLOSED
  }

  /// To rank 0: this rank has come to a split, or leaves it again.
  record Meet(long id, boolean coming) implements Notice {
    @Override
    public String encode() {
      return "meet\n" + id + "\n" + coming;
    }
  }

  /// From rank 0: all ranks have come to this split, or else this one has left it in time.
  record Met(long id, boolean all) implements Notice {
    @Override
    public String encode() {
      return "met\n" + id + "\n" + all;
    }
  }

  /// To all: this rank has finished, after so many collectives that it posted unannounced.
  record Leave(long collectives) implements Notice {
    @Override
    public String encode() {
      return "leave\n" + collectives;
    }
  }

  /// To all: the group has failed here.
  ///
  /// @param lost the rank whose loss was the cause, or -1
  record Abort(int lost, String text) implements Notice {
    @Override
    public String encode() {
      return "abort\n" + lost + "\n" + Limits.printable(text);
    }
  }

  /// Reads a peer's notice, and throws a runtime exception if it is malformed.
  static Notice parse(String text) {
    String[] fields = text.split("\n", -1);
    return switch (fields[0]) {
      case "announce" ->
          new Announce(
              Long.parseLong(fields[1]),
              fields[2],
              split(fields[3], TransferSide::parse),
              split(fields[4], TransferSide::parse));
      case "skip" ->
          new Skip(Long.parseLong(fields[1]), fields.length > 2 ? Limits.printable(fields[2]) : "");
      case "meet" -> new Meet(Long.parseLong(fields[1]), Boolean.parseBoolean(fields[2]));
      case "met" -> new Met(Long.parseLong(fields[1]), Boolean.parseBoolean(fields[2]));
      case "withdraw" -> new Withdraw(Long.parseLong(fields[1]));
      case "ask" -> new Ask(Long.parseLong(fields[1]));
      case "missing" -> new Missing(Long.parseLong(fields[1]), Limits.printable(fields[2]));
      case "go" -> new Go(split(fields[1], Long::valueOf), split(fields[2], Pairing::parse));
      case "refuse" ->
          new Refuse(
              Long.parseLong(fields[1]), Ground.valueOf(fields[2]), Limits.printable(fields[3]));
      case "leave" -> new Leave(Long.parseLong(fields[1]));
      case "abort" -> new Abort(Integer.parseInt(fields[1]), Limits.printable(fields[2]));
      default -> throw new ProtocolException("an unknown notice");
    };
  }

  private static <T> String join(List<T> items, Function<T, String> encode) {
    return items.isEmpty() ? "" : items.stream().map(encode).collect(Collectors.joining(";"));
  }

  private static <T> List<T> split(String text, Function<String, T> parse) {
    return text.isEmpty() ? List.of() : Stream.of(text.split(";", -1)).map(parse).toList();
  }
}
