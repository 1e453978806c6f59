// The floor of stream signals over CUDA IPC. "signal" copies into the receiver's memory and writes a
// word there. "round-trip" writes that word and waits for the answer, which the receiver has queued.
// The sender spins in cudaStreamSynchronize.
#include <cuda.h>
#include <dlfcn.h>

#include "mailbox.h"
#include "gpu.h"

// Each side's allocation has its signal behind its tensors.
static unsigned char *own, *other;
static int round_trip;
static decltype(&cuStreamBatchMemOp) batch;

static void set_up(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == NULL) fail("dlopen", dlerror());
  batch = (decltype(batch))dlsym(driver, "cuStreamBatchMemOp_v2");
  open_mailbox();
}

static void export_own(int gpu) {
  use_gpu(gpu);
  round_trip = is_case("round-trip");
  own = allocate(SOURCES + 1);
  other = NULL;
  await_queue();
  CUDA(cudaIpcGetMemHandle((cudaIpcMemHandle_t *)mailbox->handle, own));
}

static unsigned char *import(cudaIpcMemHandle_t handle) {
  unsigned char *memory;
  CUDA(cudaIpcOpenMemHandle((void **)&memory, handle, cudaIpcMemLazyEnablePeerAccess));
  return memory;
}

static CUstreamBatchMemOpParams operation(CUstreamBatchMemOpType type, unsigned char *side,
                                          uint64_t transfer) {
  CUstreamBatchMemOpParams made = {};
  made.writeValue.operation = type;
  made.writeValue.address = (CUdeviceptr)(side + SOURCES * stride);
  made.writeValue.value = (uint32_t)transfer + 1;
  return made;
}

static void post(unsigned count, CUstreamBatchMemOpParams *operations) {
  if (batch(queue, count, operations, 0) != CUDA_SUCCESS) fail("cuStreamBatchMemOp", "it failed");
}

static void export_sources(void) {
  export_own(sender_gpu);
  for (size_t i = 0; i < SOURCES; i++) start_stamp(own + i * stride, i);
  await_queue();
}

static void free_sources(void) { CUDA(cudaFree(own)); }

static void import_sources(void) {
  cudaIpcMemHandle_t senders = *(cudaIpcMemHandle_t *)mailbox->handle;
  export_own(receiver_gpu);
  other = import(senders);
}

static void rewrite(uint64_t transfer) {
  if (other == NULL) other = import(*(cudaIpcMemHandle_t *)mailbox->handle);
  STORE(mailbox->offered, transfer + 1);
  arrived(transfer, 1);
}

static void offer(uint64_t transfer) {
  CUstreamBatchMemOpParams both[] = {operation(CU_STREAM_MEM_OP_WRITE_VALUE_32, other, transfer),
                                     operation(CU_STREAM_MEM_OP_WAIT_VALUE_32, own, transfer)};
  if (!round_trip) {
    CUDA(cudaMemcpyAsync(other, own + transfer % SOURCES * stride, trial.bytes,
                         cudaMemcpyDeviceToDevice, queue));
  }
  post(round_trip ? 2 : 1, both);
  CUDA(cudaStreamSynchronize(queue));
}

static void start_copy(uint64_t transfer) {
  CUstreamBatchMemOpParams both[] = {operation(CU_STREAM_MEM_OP_WAIT_VALUE_32, own, transfer),
                                     operation(CU_STREAM_MEM_OP_WRITE_VALUE_32, other, transfer)};
  if (round_trip) post(2, both);
}

static void await_copies(void) {}

static void finish_receiving(uint64_t last) {
  CUstreamBatchMemOpParams signalled = operation(CU_STREAM_MEM_OP_WAIT_VALUE_32, own, last);
  post(1, &signalled);
  if (!round_trip) start_check(own, last % SOURCES);
  await_checks();
  CUDA(cudaIpcCloseMemHandle(other));
  // The sender maps it still, so it goes with the process.
}
