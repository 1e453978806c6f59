// What the CUDA floors share. It follows floor.h.
#include <cuda_runtime.h>

// As in the Java benchmark, where the receiver holds one tensor while the next arrives.
#define SOURCES 4
#define DESTINATIONS 2

#define CUDA(call)                                                    \
  do {                                                                \
    cudaError_t error = (call);                                       \
    if (error != cudaSuccess) fail(#call, cudaGetErrorString(error)); \
  } while (0)

static unsigned char *sources, *destinations;
static cudaStream_t queue;

static __device__ unsigned wrong_bytes;

static __global__ void stamp_kernel(unsigned char *memory, size_t bytes, uint64_t word) {
  size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (at < bytes) memory[at] = (unsigned char)(word >> at % 8 * 8);
}

static __global__ void check_kernel(const unsigned char *memory, size_t bytes, uint64_t word) {
  size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (at < bytes && memory[at] != (unsigned char)(word >> at % 8 * 8)) wrong_bytes = 1;
}

static void use_gpu(int index) {
  if (queue != NULL) return;
  int count = 0;
  CUDA(cudaGetDeviceCount(&count));
  CUDA(cudaSetDevice(index % count));
  CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  CUDA(cudaStreamCreateWithFlags(&queue, cudaStreamNonBlocking));
}

// Whole 2 MiB pages, so that an IPC handle covers this allocation and no other.
static unsigned char *allocate(size_t tensors) {
  size_t page = 2 << 20, size = (stride * tensors + page - 1) / page * page;
  unsigned char *memory;
  CUDA(cudaMalloc(&memory, size));
  CUDA(cudaMemsetAsync(memory, 0, size, queue));
  return memory;
}

static void await_queue(void) {
  CUDA(cudaGetLastError());
  CUDA(cudaStreamSynchronize(queue));
}

static unsigned blocks(void) { return (unsigned)((trial.bytes + 255) / 256); }

static void start_stamp(unsigned char *memory, uint64_t key) {
  stamp_kernel<<<blocks(), 256, 0, queue>>>(memory, trial.bytes, stamp_word(key));
}

// Sources that each bear their own number.
static void fill_sources(size_t count) {
  sources = allocate(count);
  for (size_t i = 0; i < count; i++) start_stamp(sources + i * stride, i);
  await_queue();
}

static void start_check(const unsigned char *memory, uint64_t key) {
  check_kernel<<<blocks(), 256, 0, queue>>>(memory, trial.bytes, stamp_word(key));
}

static void await_checks(void) {
  unsigned wrong;
  await_queue();
  CUDA(cudaMemcpyFromSymbol(&wrong, wrong_bytes, sizeof wrong));
  if (wrong) fail("the receiver", "wrong data");
}
