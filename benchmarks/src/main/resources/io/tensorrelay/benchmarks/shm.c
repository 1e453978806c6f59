// The floor of shm: one memcpy in the receiver, out of the sender's shared memory. Its data is
// written and checked as Payload.java does it.
#include "floor.h"

static unsigned char *sources, *destination;
static size_t stride;

static uint64_t stamp(uint64_t transfer) {
  return (transfer + 1) * 0x9E3779B97F4A7C15u | 0x0101010101010101u;
}

static unsigned char stamp_byte(uint64_t transfer, size_t at) {
  return (unsigned char)(stamp(transfer) >> at % 8 * 8);
}

static void set_up(void) {
  stride = (bytes + 255) / 256 * 256;
  sources = map_shared(stride * window);
}

static void set_up_sender(void) {}

static void set_up_receiver(void) { destination = map_shared(bytes); }

static void rewrite(uint64_t transfer) {
  unsigned char *source = sources + transfer % window * stride;
  uint64_t word = stamp(transfer), *words = (uint64_t *)source;
  size_t whole = bytes / 8;
  for (size_t i = 0; i < whole; i++) words[i] = word;
  for (size_t at = whole * 8; at < bytes; at++) source[at] = stamp_byte(transfer, at);
}

static void check_byte(uint64_t transfer, size_t at) {
  if (destination[at] != stamp_byte(transfer, at)) fail("the receiver", "wrong data");
}

static void start_copy(uint64_t transfer) {
  memcpy(destination, sources + transfer % window * stride, bytes);
  const uint64_t *words = (const uint64_t *)destination;
  uint64_t word = stamp(transfer);
  size_t whole = bytes / 8;
  if (whole > 0 && (words[0] != word || words[whole / 2] != word || words[whole - 1] != word)) {
    fail("the receiver", "wrong data");
  }
  check_byte(transfer, bytes - 1);
  // The copy is over, so its source need not wait for the others.
  STORE(control->acknowledged, transfer + 1);
}

static void await_copies(void) {}

static void check_last(uint64_t transfer) {
  for (size_t at = 0; at < bytes; at++) check_byte(transfer, at);
}
