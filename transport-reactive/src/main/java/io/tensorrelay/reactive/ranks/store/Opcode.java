package io.tensorrelay.reactive.ranks.store;

import java.util.List;

/// The requests. A constant's place in this list is its byte on the wire.
///
/// A request is its opcode, its groups of blobs, and then its number, all little-endian. A blob is
/// a 64-bit length and that many bytes. The first blob of each group is a key.
///
/// A key has a leading `/`. A meeting needs five of the requests:
///
/// - VALIDATE (0), which comes first: u32 0x3C85F7CE, with no reply.
/// - SET (1): a key and a value, with no reply.
/// - GET (3): a key that exists, answered by its value.
/// - CHECK (5): a u64 count and keys, answered by a u8 that is 0 if all exist.
/// - PING (13): 4 bytes, answered by the same 4.
///
/// A store that JVM ranks use must also answer MULTI_GET (10; a count and keys, answered by their
/// values) and WAIT (6; the same, answered by a 0 once all exist).
enum Opcode {
  VALIDATE(0, 0, false, 4),
  SET(1, 2, false, 0),
  COMPARE_SET(2, 3, false, 0),
  GET(3, 1, false, 0),
  ADD(4, 1, false, 8),
  CHECK(5, 1, true, 0),
  WAIT(6, 1, true, 0),
  KEY_COUNT(7, 0, false, 0),
  DELETE(8, 1, false, 0),
  APPEND(9, 2, false, 0),
  MULTI_GET(10, 1, true, 0),
  MULTI_SET(11, 2, true, 0),
  CANCEL_WAIT(12, 0, false, 0),
  PING(13, 0, false, 4),
  QUEUE_PUSH(14, 2, false, 0),
  QUEUE_POP(15, 1, false, 0),
  QUEUE_LENGTH(16, 1, false, 0),
  LIST_KEYS(17, 0, false, 0),
  BARRIER(18, 1, false, 8);

  static final int MAGIC = 0x3C85F7CE;
  static final int MAX_KEY_BYTES = 8192;
  static final int MAX_VALUE_BYTES = 8 << 20;
  static final int MAX_GROUPS = 131_072;

  private static final List<Opcode> ALL = List.of(values());

  final int code;
  final int blobsPerGroup;

  /// Whether a count of groups comes first. If not, there is one group.
  final boolean counted;

  final int numberBytes;

  Opcode(int code, int blobsPerGroup, boolean counted, int numberBytes) {
    this.code = code;
    this.blobsPerGroup = blobsPerGroup;
    this.counted = counted;
    this.numberBytes = numberBytes;
  }

  static Opcode of(int code) {
    if (code >= ALL.size()) {
      throw new ProtocolViolation("unknown opcode " + code);
    }
    return ALL.get(code);
  }

  /// The most bytes that the blob at this index may have.
  int limit(int index) {
    return index % blobsPerGroup == 0 ? MAX_KEY_BYTES : MAX_VALUE_BYTES;
  }
}
