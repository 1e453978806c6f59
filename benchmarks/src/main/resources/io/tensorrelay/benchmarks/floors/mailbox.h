// Offers and acknowledgements through shared memory, for floors whose receiver makes the copy.
#include "floor.h"

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), (value), __ATOMIC_RELEASE)

// The steps of a trial, which the two sides take in turn.
enum { IDLE, EXPORTED, READY, ENDED };

// Each side writes to cache lines of its own.
static struct mailbox {
  uint64_t offered __attribute__((aligned(128)));
  uint64_t acknowledged __attribute__((aligned(128)));
  uint64_t step __attribute__((aligned(128)));
  char handle[128];
} *mailbox;

static void export_sources(void);
static void free_sources(void);
static void import_sources(void);
static void start_copy(uint64_t transfer);
static void await_copies(void);
static void finish_receiving(uint64_t last);

// One turn of a wait. Now and then it yields, since both processes may be on one core.
static void spin(unsigned *turns) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  if (++*turns % 4096 != 0) return;
  if (receiver != 0 && waitpid(receiver, NULL, WNOHANG) != 0) fail("the receiver", "it has exited");
  sched_yield();
}

static void await_step(uint64_t step) {
  for (unsigned turns = 0; LOAD(mailbox->step) != step;) spin(&turns);
}

static void open_mailbox(void) { mailbox = (struct mailbox *)map(sizeof *mailbox, -1); }

static void begin_sending(void) {
  mailbox->offered = mailbox->acknowledged = 0;
  export_sources();
  STORE(mailbox->step, EXPORTED);
  await_step(READY);
}

static uint64_t arrived(uint64_t known, int wait) {
  uint64_t seen;
  for (unsigned turns = 0; (seen = LOAD(mailbox->acknowledged)) == known && wait;) spin(&turns);
  return seen;
}

static void end_sending(uint64_t transfers) {
  (void)transfers;
  STORE(mailbox->step, ENDED);
  await_step(IDLE);
  free_sources();
}

static void receive(void) {
  await_step(EXPORTED);
  import_sources();
  STORE(mailbox->step, READY);
  uint64_t copied = 0;
  for (unsigned turns = 0; LOAD(mailbox->step) != ENDED;) {
    uint64_t offered = LOAD(mailbox->offered);
    if (offered == copied) {
      spin(&turns);
      continue;
    }
    while (copied < offered) start_copy(copied++);
    await_copies();
    STORE(mailbox->acknowledged, copied);
    turns = 0;
  }
  finish_receiving(copied - 1);
  STORE(mailbox->step, IDLE);
}
