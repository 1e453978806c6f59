package io.tensorrelay.reactive.engine.wire;

import org.jspecify.annotations.Nullable;

/// The frames of the protocol, each with its fields. docs/protocol.md has the encoding of fields,
/// and the rules.
///
/// A `reason` is a u8 kind and a `str`. The kinds are 0 cancelled, 1 failed, 2 rejected, 3 busy
/// (worth a retry), 4 mismatch, 5 closed and 6 withdrawn.
///
/// A stream frame, [#OPEN] to [#RESET], starts with the i64 stream number. A transfer frame,
/// [#OFFER] to [#RETURN], starts with the i64 id.
///
/// A channel frame, [#EXPORT] to [#POST], starts with a u8 channel: 0 for that of host memory, and
/// 1 for that of GPU memory if `auto` found another. A named transport is channel 0 for both.
public enum FrameType {
  /// One `attrs`. Every frame is of this type until the link opens.
  HANDSHAKE(1),
  /// No fields. It is sent five times per peer timeout, though any frame shows that the peer is
  /// alive.
  PING(2),
  /// A u8 (0 drained, 1 with puts unfinished, 2 broken), and a `str` that says why.
  BYE(3),
  /// From a server: a u8 (0 not ready, 1 serving, 2 draining). It comes as the link opens, and at
  /// each change. A client opens calls only while the last was 1. Nothing follows 2.
  STATE(4),

  /// A `str` name, and `attrs`.
  OPEN(10),
  /// `attrs`. It takes the stream up. Before it, only RESET may be sent.
  JOIN(11),
  /// An i64 limit, and a `flag` that says subscribed. The limit is how many offers may have been
  /// made in all: those emitted or dropped, plus the demand. It starts at 0, on the default stream
  /// too. With the feature `grants`, a flag of 2 invites writes into grants on the host, and 3 into
  /// grants on a GPU.
  LIMIT(12),
  /// `attrs`. The sender's direction ends, after its last put has an outcome.
  END(13),
  /// A `reason`. The receiver wants no more.
  STOP(14),
  /// A `reason`. Both directions end.
  RESET(15),

  /// From the sender: i64 stream; `flag` element of a `send`; `str` key; `str` request id (of a
  /// prepared put); `attrs`; i32 count of tensors; for each, `str` name, u8 dtype, u8 rank, that
  /// many i64 dimensions and i32 device (0 for the host, else 1 + the GPU's index); then a u8
  /// attachment.
  ///
  /// - 0: nothing more. The bytes follow an ACCEPT, and an empty message may be answered at once.
  /// - 1: i64 slab, i64 offset. It is for one contiguous tensor, on a mapped channel with lanes.
  /// - 2: the bytes of one contiguous host tensor of up to 32 KiB, on any channel.
  /// - 3: as 1, and the receiver may borrow it. PARK does not void it.
  /// - 4: i64 number of a grant of the right size, for one tensor without a key. PARK does not void
  ///   it, and no ACCEPT comes. COMMIT follows when the write has ended, also after a WITHDRAW, and
  ///   the answer waits for that.
  /// - 5: nothing more, but chunks of up to 1 MiB follow at once, on `tcp`. It is for a message
  ///   with bytes and without a key. They count if ACCEPT comes with no PARK before it. Otherwise
  ///   the receiver skips chunks until COMMIT or WITHDRAW, and the answer waits for that. A sender
  ///   that reads PARK sends COMMIT, unless it has sent either, and after ACCEPT starts again.
  ///
  /// Dtypes, from 0: bool, uint8, int8, uint16, int16, uint32, int32, uint64, int64, float16,
  /// bfloat16, float32, float64, complex64, float8_e4m3fn, float8_e5m2, float8_e8m0fnu,
  /// float8_e4m3fnuz, float8_e5m2fnuz, float4_e2m1fn, float6_e2m3fn, float6_e3m2fn.
  OFFER(20),
  /// From the receiver: u8 why (0 no subscriber, 1 no demand, 2 not fetched, 3 budget, 4 finding
  /// memory, 5 behind another), and a `str` detail. It returns the credit, voids the attachment,
  /// and may repeat.
  PARK(21),
  /// From the receiver: i64 largest chunk; and, if the link's channels depend on the destination, a
  /// `flag` for each tensor that lands on a GPU. It voids the attachment.
  ACCEPT(22),
  /// From the sender: i32 tensor, i64 offset, i64 length. On `tcp` the bytes follow the frame,
  /// outside its length. On a mapped channel it goes on with i64 read id, i64 slab, i64 offset in
  /// the slab, and a layout. A read id is any number that names a chunk until its TAKEN.
  ///
  /// A layout is a u8 form. Form 0 is one piece. Forms 1 and 2 go on with i64 run length, i64 unit,
  /// i64 bytes to skip in the first run, and an i32 count of up to 65,536 runs. In form 1, run `r`
  /// starts `r` units from the offset. Form 2 ends with an i32 for each run, which gives its start
  /// in units.
  ///
  /// On a service's `shm`, it has a `flag` after its length. If it is false, the fields of a mapped
  /// channel follow. If it is true, the frame ends and the bytes follow it as on `tcp`, with no
  /// TAKEN. That is for a sender whose shared memory is full.
  CHUNK(23),
  /// From the sender, with no fields. The source was read to its end uncancelled.
  COMMIT(24),
  /// From the receiver: a `flag` that says duplicate.
  DONE(25),
  /// From the sender: a `reason`. No chunk follows. It is ignored for an id that has been answered.
  WITHDRAW(26),
  /// From the receiver: a `reason`. The sender fails the put and withdraws it.
  REFUSE(27),
  /// From the receiver, with no fields. After an ACCEPT, it waits for COMMIT or WITHDRAW.
  DROPPED(28),
  /// From the receiver, with no fields. The message has arrived, as a view of attachment 3.
  BORROWED(40),
  /// From the receiver, with no fields. The view of that id is closed.
  RETURN(41),

  /// From a sender: `flag` on a GPU, i64 size, i32 count of up to 1,024. It asks for that many
  /// grants. A size is a power of two from 4 KiB to 1 MiB, or on a GPU a multiple of 2 MiB up to 32
  /// MiB, and a tensor takes the smallest that holds it.
  WANT(42),

  /// Answers each grant of a WANT: i64 number, or 0 to decline; `flag` on a GPU; i64 size; i64
  /// slab, exported on the mapped channel of that memory; i64 offset. One offer may name it.
  GRANT(43),

  /// From a sender: i64 number of a grant that no offer will name.
  WAIVE(44),

  /// On a mapped channel, before a slab's first use: i64 slab, i64 size, `blob` handle. Slab
  /// numbers are never reused.
  ///
  /// A `cuda-ipc` handle has 96 bytes: 16 random ones that name the process, the allocation's
  /// address and an id for it as big-endian i64s, and the 64 of `cuIpcGetMemHandle`. Another
  /// process needs only the last.
  EXPORT(30),
  /// On a mapped channel: i64 slab. It comes only when no unanswered offer lies in the slab.
  UNEXPORT(31),
  /// Answers UNEXPORT, once no copy reads the slab: i64 slab.
  UNMAPPED(32),
  /// On a mapped channel: i64 read id. The chunk has been copied, or skipped. On `ucx`: i32 sends
  /// and i32 receives that this side has finished since its last TAKEN. There the n-th CHUNK of a
  /// direction has no further fields, and its bytes are sent with the tag n.
  TAKEN(33),
  /// On a paired channel: i32 count. The follower has memory for that many more chunks.
  READY(34),
  /// On a paired channel: i32 sends, i32 receives. The leader has posted a group of its next
  /// chunks, sends first, and the follower posts the mirror image.
  ///
  /// An announced chunk is always posted, and a POST counts at least one chunk and at most 64 each
  /// way. If one direction of a group has three or more chunks of up to 64 KiB, `nccl` moves those
  /// as one operation behind the others, each from a multiple of 16 bytes, as far as they fit in 1
  /// MiB.
  POST(35);

  private static final @Nullable FrameType[] BY_CODE = new FrameType[256];

  static {
    for (FrameType type : values()) {
      BY_CODE[type.code] = type;
    }
  }

  final int code;

  FrameType(int code) {
    this.code = code;
  }

  static FrameType of(int code) {
    FrameType type = BY_CODE[code];
    if (type == null) {
      throw new ProtocolException("unknown frame type " + code);
    }
    return type;
  }
}
