// What the NCCL floors share: a communicator of one rank. It declares what it needs of NCCL, so that
// it builds without the headers and runs the library that Java loads. It follows alone.h.
#include <dlfcn.h>

#define NCCL(call)                               \
  do {                                           \
    if ((call) != 0) fail(#call, "NCCL failed"); \
  } while (0)
#define NCCL_UINT8 1

struct unique_id {
  char bytes[128];
};

static void *library, *communicator;

template <typename Function>
static void find(const char *name, Function &function) {
  if ((function = (Function)dlsym(library, name)) == NULL) fail(name, "NCCL lacks it");
}

static void connect_to_self(void) {
  int (*get_unique_id)(unique_id *);
  int (*init_rank)(void **, int, unique_id, int);
  if ((library = dlopen(nccl_file, RTLD_NOW)) == NULL) fail("dlopen", dlerror());
  find("ncclGetUniqueId", get_unique_id);
  find("ncclCommInitRank", init_rank);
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

static void end_sending(uint64_t transfers) {
  // A broadcast is in place.
  uint64_t last = (transfers - 1) % SOURCES;
  start_check(is_case("broadcast") ? sources + last * stride : destination_of(transfers - 1), last);
  await_checks();
  CUDA(cudaFree(sources));
  CUDA(cudaFree(destinations));
}
