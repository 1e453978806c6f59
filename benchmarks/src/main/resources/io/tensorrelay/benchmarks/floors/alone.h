// For CUDA floors in one process, which queue a window of work and then wait for all of it.
#define ONE_PROCESS
#include "floor.h"
#include "gpu.h"

static uint64_t queued;

static unsigned char *destination_of(uint64_t transfer) {
  return destinations + transfer % DESTINATIONS * stride;
}

static uint64_t arrived(uint64_t known, int wait) {
  if (!wait) return known;
  CUDA(cudaStreamSynchronize(queue));
  return queued;
}
