// The floor of nccl to self: one group of a send and a receive for each tensor. It declares what it
// needs of NCCL, so that it builds without the headers and runs the library that Java loads.
#include <dlfcn.h>

#include "alone.h"

#define NCCL(call)                               \
  do {                                           \
    if ((call) != 0) fail(#call, "NCCL failed"); \
  } while (0)

#define NCCL_UINT8 1

struct unique_id {
  char bytes[128];
};

static int (*get_unique_id)(unique_id *);
static int (*init_rank)(void **, int, unique_id, int);
static int (*group_start)(void), (*group_end)(void);
static int (*send_to)(void *, size_t, int, int, void *, cudaStream_t);
static int (*receive_from)(void *, size_t, int, int, void *, cudaStream_t);
static void *communicator;

template <typename Function>
static void find(void *library, const char *name, Function &function) {
  if ((function = (Function)dlsym(library, name)) == NULL) fail(name, "NCCL lacks it");
}

static void set_up(void) {
  void *library = dlopen(nccl_file, RTLD_NOW);
  if (library == NULL) fail("dlopen", dlerror());
  find(library, "ncclGetUniqueId", get_unique_id);
  find(library, "ncclCommInitRank", init_rank);
  find(library, "ncclGroupStart", group_start);
  find(library, "ncclGroupEnd", group_end);
  find(library, "ncclSend", send_to);
  find(library, "ncclRecv", receive_from);
  use_gpu(sender_gpu);
  unique_id id;
  NCCL(get_unique_id(&id));
  NCCL(init_rank(&communicator, 1, id, 0));
}

static void begin_sending(void) {
  fill_sources(SOURCES);
  destinations = allocate(DESTINATIONS);
}

static void rewrite(uint64_t) {}

static void offer(uint64_t transfer) {
  unsigned char *source = sources + transfer % SOURCES * stride;
  NCCL(group_start());
  NCCL(send_to(source, trial.bytes, NCCL_UINT8, 0, communicator, queue));
  NCCL(receive_from(destination_of(transfer), trial.bytes, NCCL_UINT8, 0, communicator, queue));
  NCCL(group_end());
  queued = transfer + 1;
}

static void end_sending(uint64_t transfers) {
  start_check(destination_of(transfers - 1), (transfers - 1) % SOURCES);
  await_checks();
  CUDA(cudaFree(sources));
  CUDA(cudaFree(destinations));
}
