package io.tensorrelay.reactive.engine.wire;

import org.jspecify.annotations.Nullable;

/// The frames of the protocol, which docs/protocol.md lays out.
public enum FrameType {
  HANDSHAKE(1),
  PING(2),
  BYE(3),
  STATE(4),

  OPEN(10),
  JOIN(11),
  LIMIT(12),
  END(13),
  STOP(14),
  RESET(15),

  OFFER(20),
  PARK(21),
  ACCEPT(22),
  CHUNK(23),
  COMMIT(24),
  DONE(25),
  WITHDRAW(26),
  REFUSE(27),
  DROPPED(28),
  BORROWED(40),
  RETURN(41),

  EXPORT(30),
  UNEXPORT(31),
  UNMAPPED(32),
  TAKEN(33),
  READY(34),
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
