// The floor of host to device: one copy out of pinned memory, in one process.
#include "alone.h"

static void set_up(void) { use_gpu(receiver_gpu); }

static void begin_sending(void) {
  CUDA(cudaMallocHost(&sources, stride * trial.window));
  destinations = allocate(DESTINATIONS);
}

static void rewrite(uint64_t transfer) {
  stamp(sources + transfer % trial.window * stride, transfer);
}

static void offer(uint64_t transfer) {
  CUDA(cudaMemcpyAsync(destination_of(transfer), sources + transfer % trial.window * stride,
                       trial.bytes, cudaMemcpyHostToDevice, queue));
  queued = transfer + 1;
}

static void end_sending(uint64_t transfers) {
  start_check(destination_of(transfers - 1), transfers - 1);
  await_checks();
  CUDA(cudaFreeHost(sources));
  CUDA(cudaFree(destinations));
}
