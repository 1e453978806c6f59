package io.tensorrelay.ucx;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;

/// One of UCP's structures that start with a mask of the fields that are set. UCX only ever adds to
/// their ends, so the offsets hold for every version on a 64-bit machine.
record Struct(MemorySegment memory) {
  /// A field's bit in the mask, and its offset.
  enum Field {
    // ucp_params_t
    FEATURES(0, 8),
    WORKERS_SHARED(5, 48),
    // ucp_context_attr_t
    MEMORY_TYPES(2, 24),
    // ucp_worker_params_t
    THREAD_MODE(0, 8),
    // ucp_worker_attr_t
    WORKER_ADDRESS(1, 16),
    WORKER_ADDRESS_BYTES(1, 24),
    // ucp_ep_params_t
    PEER_ADDRESS(0, 8),
    ERROR_MODE(1, 16),
    ERROR_CALLBACK(2, 24),
    ERROR_ARGUMENT(2, 32),
    // ucp_ep_attr_t
    LANES(3, 296),
    LANE_COUNT(3, 304),
    LANE_BYTES(3, 312),
    // ucp_mem_map_params_t
    MAP_ADDRESS(0, 8),
    MAP_BYTES(1, 16),
    MAP_MEMORY_TYPE(4, 32),
    // ucp_request_param_t, whose mask has 32 bits
    FLAGS(4, 4),
    MEMORY_TYPE(6, 48),
    REGISTRATION(8, 64);

    final int bit;
    final int offset;

    Field(int bit, int offset) {
      this.bit = bit;
      this.offset = offset;
    }
  }

  /// More than the largest takes.
  private static final int BYTES = 512;

  static Struct in(Arena arena) {
    return new Struct(arena.allocate(BYTES, Long.BYTES));
  }

  long address() {
    return memory.address();
  }

  /// Unsets every field, and leaves these bits in the mask.
  Struct reset(int mask) {
    memory.set(JAVA_INT, 0, mask);
    return this;
  }

  /// Asks a query for a field.
  Struct want(Field field) {
    return reset(memory.get(JAVA_INT, 0) | (1 << field.bit));
  }

  Struct setInt(Field field, int value) {
    memory.set(JAVA_INT, field.offset, value);
    return want(field);
  }

  Struct setLong(Field field, long value) {
    memory.set(JAVA_LONG, field.offset, value);
    return want(field);
  }

  int getInt(Field field) {
    return memory.get(JAVA_INT, field.offset);
  }

  long getLong(Field field) {
    return memory.get(JAVA_LONG, field.offset);
  }
}
