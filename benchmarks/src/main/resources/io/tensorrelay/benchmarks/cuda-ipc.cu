// The floor of cuda-ipc: the receiver copies out of an IPC mapping of the sender's memory, and
// spins in cudaStreamSynchronize. Only the receiver touches the GPU once the sources are filled.
#include <cuda_runtime.h>

#include "floor.h"

// As in the Java benchmark, where the receiver holds one tensor while the next arrives.
#define SOURCES 4
#define DESTINATIONS 2

#define CUDA(call)                                                     \
  do {                                                                 \
    cudaError_t error = (call);                                        \
    if (error != cudaSuccess) fail(#call, cudaGetErrorString(error));  \
  } while (0)

static_assert(sizeof(cudaIpcMemHandle_t) <= sizeof(control->handle), "the handle must fit");

static unsigned char *sources, *destinations, *host;
static size_t stride;
static cudaStream_t queue;

static unsigned char pattern(uint64_t source, size_t at) {
  return (unsigned char)(1 + (at + source * 61) % 251);
}

// This runs before the fork, which CUDA does not survive, so it must not call CUDA.
static void set_up(void) {
  stride = (bytes + 511) / 512 * 512;
  host = (unsigned char *)malloc(bytes);
  if (host == NULL) fail("malloc", "no memory");
}

static void use_gpu(int index) {
  int count = 0;
  CUDA(cudaGetDeviceCount(&count));
  CUDA(cudaSetDevice(index % count));
  CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
}

static void set_up_sender(void) {
  use_gpu(sender_gpu);
  // Whole 2 MiB pages, so that the handle covers this allocation and no other.
  size_t page = 2 << 20;
  CUDA(cudaMalloc(&sources, (stride * SOURCES + page - 1) / page * page));
  for (uint64_t source = 0; source < SOURCES; source++) {
    for (size_t at = 0; at < bytes; at++) host[at] = pattern(source, at);
    CUDA(cudaMemcpy(sources + source * stride, host, bytes, cudaMemcpyHostToDevice));
  }
  CUDA(cudaDeviceSynchronize());
  cudaIpcMemHandle_t handle;
  CUDA(cudaIpcGetMemHandle(&handle, sources));
  memcpy(control->handle, &handle, sizeof handle);
  STORE(control->exported, 1);
}

static void set_up_receiver(void) {
  use_gpu(receiver_gpu);
  CUDA(cudaStreamCreateWithFlags(&queue, cudaStreamNonBlocking));
  CUDA(cudaMalloc(&destinations, stride * DESTINATIONS));
  await_above(&control->exported, 0);
  cudaIpcMemHandle_t handle;
  memcpy(&handle, control->handle, sizeof handle);
  void *mapping = NULL;
  CUDA(cudaIpcOpenMemHandle(&mapping, handle, cudaIpcMemLazyEnablePeerAccess));
  sources = (unsigned char *)mapping;
}

static void rewrite(uint64_t) {}

static void start_copy(uint64_t transfer) {
  CUDA(cudaMemcpyAsync(destinations + transfer % DESTINATIONS * stride,
                       sources + transfer % SOURCES * stride, bytes, cudaMemcpyDeviceToDevice,
                       queue));
}

static void await_copies(void) { CUDA(cudaStreamSynchronize(queue)); }

static void check_last(uint64_t transfer) {
  CUDA(cudaMemcpy(host, destinations + transfer % DESTINATIONS * stride, bytes,
                  cudaMemcpyDeviceToHost));
  for (size_t at = 0; at < bytes; at++) {
    if (host[at] != pattern(transfer % SOURCES, at)) fail("the receiver", "wrong data");
  }
  CUDA(cudaIpcCloseMemHandle(sources));
}
