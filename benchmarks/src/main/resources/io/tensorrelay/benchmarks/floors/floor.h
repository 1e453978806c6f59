// What the native floors share: the same clock, warm-up, window and stamps as the Java benchmark.
// Valid as C and as C++.
//
// Usage:  floor SENDER_GPU RECEIVER_GPU NCCL_FILE
// Reads:  a trial on each line: CASE BYTES WINDOW WARMUP_NS DURATION_NS PAGES SEED STREAMS OPEN PAUSE_NS
// Prints: "result" when ready, and again with the figures of each trial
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
#define MIN_SAMPLES 3

static struct {
  char kind[16];
  size_t bytes, window, warmup, duration, pages, pause;
} trial;
static size_t stride;
static int sender_gpu, receiver_gpu;
static const char *nccl_file;
static pid_t receiver;

// Each floor defines these, some through mailbox.h or alone.h. Transfers are numbered from 0.
static void set_up(void);  // Before the fork, which CUDA does not survive.
static void begin_sending(void);
static void rewrite(uint64_t transfer);  // Not timed.
static void offer(uint64_t transfer);
// How many have arrived. With `wait`, more than `known`.
static uint64_t arrived(uint64_t known, int wait);
static void end_sending(uint64_t transfers);
#ifndef ONE_PROCESS
static void receive(void);
#endif

static void fail(const char *what, const char *why) {
  fprintf(stderr, "floor: %s: %s\n", what, why);
  exit(1);
}

static int is_case(const char *kind) { return strcmp(trial.kind, kind) == 0; }

static void *map(size_t size, int file) {
  int flags = MAP_POPULATE | (file < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED);
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
  if (memory == MAP_FAILED) fail("mmap", "no memory");
  return memory;
}

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static uint64_t stamp_word(uint64_t key) {
  return (key + 1) * 0x9E3779B97F4A7C15u | 0x0101010101010101u;
}

static void stamp(unsigned char *memory, uint64_t key) {
  uint64_t word = stamp_word(key), *words = (uint64_t *)memory;
  size_t whole = trial.bytes / 8;
  for (size_t i = 0; i < whole; i++) words[i] = word;
  memcpy(words + whole, &word, trial.bytes % 8);
}

// The first, middle and last words, and the last byte.
static void check_stamp(const unsigned char *memory, uint64_t key) {
  const uint64_t word = stamp_word(key), *words = (const uint64_t *)memory;
  size_t whole = trial.bytes / 8, last = trial.bytes - 1;
  if (memory[last] != (unsigned char)(word >> last % 8 * 8) ||
      (whole > 0 && (words[0] != word || words[whole / 2] != word || words[whole - 1] != word))) {
    fail("the receiver", "wrong data");
  }
}

// For the case "pages": the pages of a pool of twice the size, in a random order.
static size_t *shuffled(unsigned seed) {
  size_t count = 2 * trial.pages, *pages = (size_t *)calloc(count, sizeof(size_t));
  if (pages == NULL) fail("calloc", "no memory");
  for (size_t i = 0; i < count; i++) {
    size_t other = (size_t)rand_r(&seed) % (i + 1);
    pages[i] = pages[other];
    pages[other] = i;
  }
  return pages;
}

// Successive transfers take alternate halves of a shuffled pool.
static size_t page_of(const size_t *pages, uint64_t transfer, size_t position) {
  return pages[transfer % 2 * trial.pages + position];
}

// A histogram with 1,024 buckets for each power of two, as precise as the Java benchmark's.
static uint64_t buckets[54][2048];

static void record(uint64_t nanos) {
  int shift = 53 - __builtin_clzll(nanos | 1024);
  buckets[shift][nanos >> shift]++;
}

static unsigned long long percentile(uint64_t count, unsigned percent) {
  uint64_t seen = 0;
  for (int shift = 0;; shift++) {
    for (uint64_t i = 0; i < 2048; i++) {
      if ((seen += buckets[shift][i]) * 100 >= count * percent) return ((i + 1) << shift) - 1;
    }
  }
}

static void send_trial(void) {
  uint64_t started[MAX_WINDOW];
  memset(buckets, 0, sizeof buckets);
  begin_sending();

  uint64_t offered = 0, completed = 0, count = 0, busy = 0, opened = 0, time = 0;
  uint64_t warm = now() + trial.warmup;
  while (count < MIN_SAMPLES || time - opened < trial.duration) {
    if (offered - completed < trial.window) {
      rewrite(offered);
      started[offered % MAX_WINDOW] = now();
      offer(offered++);
    }
    uint64_t known = arrived(completed, offered - completed == trial.window);
    if (known == completed) continue;
    time = now();
    for (; completed < known; completed++) {
      if (opened == 0) continue;
      uint64_t nanos = time - started[completed % MAX_WINDOW];
      record(nanos);
      busy += nanos;
      count++;
    }
    if (opened == 0 && time >= warm && completed >= trial.window) opened = time;
  }

  while (completed < offered) completed = arrived(completed, 1);
  end_sending(offered);
  printf("result count=%llu nanos=%llu p50=%llu p99=%llu\n", (unsigned long long)count,
         (unsigned long long)(trial.window == 1 ? busy : time - opened), percentile(count, 50),
         percentile(count, 99));
}

static int read_trial(FILE *input, char *line, int size) {
  if (fgets(line, size, input) == NULL) return 0;
  if (sscanf(line, "%15s %zu %zu %zu %zu %zu %*s %*s %*s %zu", trial.kind, &trial.bytes,
             &trial.window, &trial.warmup, &trial.duration, &trial.pages, &trial.pause) != 7 ||
      trial.bytes == 0 || trial.window == 0 || trial.window > MAX_WINDOW) {
    fail("usage", "see floor.h");
  }
  stride = (trial.bytes + 511) / 512 * 512;
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 4) fail("usage", "see floor.h");
  sender_gpu = atoi(argv[1]);
  receiver_gpu = atoi(argv[2]);
  nccl_file = argv[3];
  setvbuf(stdout, NULL, _IOLBF, 0);
  set_up();

  char line[256];
#ifndef ONE_PROCESS
  // The receiver sleeps on this pipe between trials.
  int trials[2];
  pid_t sender = getpid();
  if (pipe(trials) != 0 || (receiver = fork()) < 0) fail("fork", "it failed");
  if (receiver == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != sender) return 1;
    close(trials[1]);
    for (FILE *input = fdopen(trials[0], "r"); read_trial(input, line, sizeof line);) receive();
    return 0;
  }
#endif
  puts("result");
  while (read_trial(stdin, line, sizeof line)) {
#ifndef ONE_PROCESS
    if (write(trials[1], line, strlen(line)) < 0) fail("the receiver", "it has exited");
#endif
    send_trial();
  }
  return 0;
}
