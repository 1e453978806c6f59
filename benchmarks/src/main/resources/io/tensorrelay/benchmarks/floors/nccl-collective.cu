// The floor of a group of one rank: the NCCL call that the group makes, and a wait for its stream.
#include "alone.h"
#include "nccl.h"

#define NCCL_FLOAT32 7
#define NCCL_SUM 0

static int (*all_reduce)(void *, void *, size_t, int, int, void *, cudaStream_t);
static int (*broadcast)(void *, void *, size_t, int, int, void *, cudaStream_t);
static int (*all_gather)(void *, void *, size_t, int, void *, cudaStream_t);
static int (*all_to_all)(void *, void *, size_t, int, void *, cudaStream_t);

static void set_up(void) {
  connect_to_self();
  find("ncclAllReduce", all_reduce);
  find("ncclBroadcast", broadcast);
  find("ncclAllGather", all_gather);
}

static void offer(uint64_t transfer) {
  unsigned char *source = sources + transfer % SOURCES * stride, *to = destination_of(transfer);
  if (is_case("all-reduce")) {
    NCCL(all_reduce(source, to, trial.bytes / 4, NCCL_FLOAT32, NCCL_SUM, communicator, queue));
  } else if (is_case("all-gather")) {
    NCCL(all_gather(source, to, trial.bytes, NCCL_UINT8, communicator, queue));
  } else if (is_case("all-to-all")) {
    if (all_to_all == NULL) find("ncclAlltoAll", all_to_all);
    NCCL(all_to_all(source, to, trial.bytes, NCCL_UINT8, communicator, queue));
  } else {
    NCCL(broadcast(source, source, trial.bytes, NCCL_UINT8, 0, communicator, queue));
  }
  queued = transfer + 1;
}
