// What the native floors share: two processes, an offer and an acknowledgement through shared
// memory, and the same clock, warm-up and window as the Java benchmark. Valid as C and as C++.
//
// Usage:  floor latency|stream BYTES WINDOW WARMUP_SECONDS SECONDS SENDER_GPU RECEIVER_GPU
// Prints: "result", the count, timed nanoseconds, p50 and p99 in nanoseconds
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_WINDOW 256
#define MAX_SAMPLES (1 << 24)
#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), (value), __ATOMIC_RELEASE)

// Each side writes to cache lines of its own.
struct control {
  uint64_t offered __attribute__((aligned(128)));
  uint64_t ended;
  uint64_t acknowledged __attribute__((aligned(128)));
  uint64_t ready;
  uint64_t exported __attribute__((aligned(128)));
  char handle[128];
};

static struct control *control;
static size_t bytes;
static uint64_t window;
static int sender_gpu, receiver_gpu;
static pid_t receiver;

// Each floor defines these. Transfers are numbered from 0.
static void set_up(void);
static void set_up_sender(void);
static void set_up_receiver(void);
static void rewrite(uint64_t transfer);
static void start_copy(uint64_t transfer);
static void await_copies(void);
static void check_last(uint64_t transfer);

static void fail(const char *what, const char *why) {
  fprintf(stderr, "floor: %s: %s\n", what, why);
  exit(1);
}

static void *map_shared(size_t size) {
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("mmap", "no memory");
  return memory;
}

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

// One turn of a wait. Now and then it yields, since both processes may be on one core.
static void spin(unsigned *turns) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  if (++*turns % 4096 != 0) return;
  if (receiver != 0 && waitpid(receiver, NULL, WNOHANG) != 0) fail("the receiver", "it has exited");
  sched_yield();
}

static uint64_t await_above(uint64_t *word, uint64_t value) {
  uint64_t seen;
  for (unsigned turns = 0; (seen = LOAD(*word)) <= value;) spin(&turns);
  return seen;
}

static void run_receiver(void) {
  set_up_receiver();
  STORE(control->ready, 1);
  uint64_t copied = 0;
  for (unsigned turns = 0; !LOAD(control->ended);) {
    uint64_t offered = LOAD(control->offered);
    if (offered == copied) {
      spin(&turns);
      continue;
    }
    while (copied < offered) start_copy(copied++);
    await_copies();
    STORE(control->acknowledged, copied);
    turns = 0;
  }
  check_last(copied - 1);
}

static int ascending(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

static void run_sender(int stream, uint64_t warmup, uint64_t duration) {
  uint64_t *samples = (uint64_t *)malloc(MAX_SAMPLES * sizeof(uint64_t));
  if (samples == NULL) fail("malloc", "no memory");
  uint64_t started[MAX_WINDOW];
  set_up_sender();
  await_above(&control->ready, 0);

  uint64_t offered = 0, completed = 0, count = 0, busy = 0, opened = 0, time = 0;
  uint64_t warm = now() + warmup;
  while (count == 0 || (time - opened < duration && count + MAX_WINDOW < MAX_SAMPLES)) {
    if (offered - completed < window) {
      rewrite(offered);
      started[offered % MAX_WINDOW] = now();
      STORE(control->offered, ++offered);
    }
    uint64_t acknowledged = offered - completed < window
                                ? LOAD(control->acknowledged)
                                : await_above(&control->acknowledged, completed);
    if (acknowledged == completed) continue;
    time = now();
    for (; completed < acknowledged; completed++) {
      if (opened == 0) continue;
      samples[count] = time - started[completed % MAX_WINDOW];
      busy += samples[count++];
    }
    if (opened == 0 && time >= warm) opened = time;
  }

  await_above(&control->acknowledged, offered - 1);
  STORE(control->ended, 1);
  int status;
  if (waitpid(receiver, &status, 0) < 0 || status != 0) fail("the receiver", "it failed");
  qsort(samples, count, sizeof(uint64_t), ascending);
  printf("result %llu %llu %llu %llu\n", (unsigned long long)count,
         (unsigned long long)(stream ? time - opened : busy),
         (unsigned long long)samples[count / 2], (unsigned long long)samples[count * 99 / 100]);
}

int main(int argc, char **argv) {
  if (argc != 8) fail("usage", "see floor.h");
  bytes = strtoull(argv[2], NULL, 10);
  window = strtoull(argv[3], NULL, 10);
  sender_gpu = atoi(argv[6]);
  receiver_gpu = atoi(argv[7]);
  if (bytes == 0 || window == 0 || window > MAX_WINDOW) fail("usage", "bad size or window");
  control = (struct control *)map_shared(sizeof(struct control));
  set_up();

  pid_t sender = getpid();
  receiver = fork();
  if (receiver < 0) fail("fork", "it failed");
  if (receiver == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != sender) return 1;
    run_receiver();
  } else {
    run_sender(strcmp(argv[1], "stream") == 0, (uint64_t)(atof(argv[4]) * 1e9),
               (uint64_t)(atof(argv[5]) * 1e9));
  }
  return 0;
}
