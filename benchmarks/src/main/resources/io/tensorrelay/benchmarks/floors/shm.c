// The floor of shm: one memcpy in the receiver for each tensor or page, out of the sender's shared
// memory. In the case "parked" the receiver sleeps on a futex between tensors.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <sys/syscall.h>

#include "mailbox.h"

static int file, paged, parked;
static unsigned char *sources, *destinations;
static size_t *from, *to, source_bytes, destination_bytes;

static void set_up(void) {
  open_mailbox();
  if ((file = memfd_create("floor", 0)) < 0) fail("memfd_create", "it failed");
}

static void lay_out(void) {
  paged = is_case("pages");
  parked = is_case("parked");
  source_bytes = stride * (paged ? 2 * trial.pages : trial.window);
  destination_bytes = paged ? source_bytes : stride;
  free(from);
  free(to);
  from = shuffled(1);
  to = shuffled(2);
}

static unsigned char *source_of(uint64_t transfer, size_t page) {
  return sources + stride * (paged ? page_of(from, transfer, page) : transfer % trial.window);
}

static void export_sources(void) {
  lay_out();
  if (ftruncate(file, (off_t)source_bytes) != 0) fail("ftruncate", "no memory");
  sources = map(source_bytes, file);
}

static void free_sources(void) {
  munmap(sources, source_bytes);
  if (ftruncate(file, 0) != 0) fail("ftruncate", "it failed");
}

static void import_sources(void) {
  lay_out();
  sources = map(source_bytes, file);
  destinations = map(destination_bytes, -1);
}

static void rewrite(uint64_t transfer) {
  if (parked) usleep((useconds_t)(trial.pause / 1000));
  for (size_t i = 0; i < trial.pages; i++) stamp(source_of(transfer, i), (i << 40) + transfer);
}

static void offer(uint64_t transfer) {
  STORE(mailbox->offered, transfer + 1);
  if (parked) syscall(SYS_futex, &mailbox->offered, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static void start_copy(uint64_t transfer) {
  for (size_t i = 0; i < trial.pages; i++) {
    unsigned char *destination = destinations + (paged ? stride * page_of(to, transfer, i) : 0);
    memcpy(destination, source_of(transfer, i), trial.bytes);
    check_stamp(destination, (i << 40) + transfer);
  }
  // The copy is over, so its source need not wait for the others.
  STORE(mailbox->acknowledged, transfer + 1);
}

static void await_copies(void) {
  if (!parked) return;
  // Nothing wakes it at the end of a trial, so it sleeps only for somewhat longer than a pause.
  uint64_t limit = trial.pause + 200000000;
  struct timespec timeout = {(time_t)(limit / 1000000000), (long)(limit % 1000000000)};
  syscall(SYS_futex, &mailbox->offered, FUTEX_WAIT, (uint32_t)mailbox->acknowledged, &timeout, NULL, 0);
}

static void finish_receiving(uint64_t last) {
  (void)last;
  munmap(sources, source_bytes);
  munmap(destinations, destination_bytes);
}
