// The floor of cuda-ipc: the receiver makes one copy for each tensor or page out of an IPC mapping,
// and spins in cudaStreamSynchronize. The sender leaves the GPU alone, but for the case "kernel".
#include "mailbox.h"
#include "gpu.h"

static_assert(sizeof(cudaIpcMemHandle_t) <= sizeof(mailbox->handle), "the handle must fit");

static int paged, stamping;
static size_t *from, *to;

static void set_up(void) { open_mailbox(); }

static void lay_out(int gpu) {
  use_gpu(gpu);
  paged = is_case("pages");
  stamping = is_case("kernel");
  free(from);
  free(to);
  from = shuffled(1);
  to = shuffled(2);
}

static size_t source_of(uint64_t transfer, size_t page) {
  return paged ? page_of(from, transfer, page) : transfer % SOURCES;
}

static unsigned char *destination_of(uint64_t transfer, size_t page) {
  return destinations + stride * (paged ? page_of(to, transfer, page) : transfer % DESTINATIONS);
}

static void export_sources(void) {
  lay_out(sender_gpu);
  fill_sources(paged ? 2 * trial.pages : SOURCES);
  cudaIpcMemHandle_t handle;
  CUDA(cudaIpcGetMemHandle(&handle, sources));
  memcpy(mailbox->handle, &handle, sizeof handle);
}

static void free_sources(void) { CUDA(cudaFree(sources)); }

static void import_sources(void) {
  lay_out(receiver_gpu);
  destinations = allocate(DESTINATIONS * trial.pages);
  cudaIpcMemHandle_t handle;
  memcpy(&handle, mailbox->handle, sizeof handle);
  CUDA(cudaIpcOpenMemHandle((void **)&sources, handle, cudaIpcMemLazyEnablePeerAccess));
}

static void rewrite(uint64_t) {}

static void offer(uint64_t transfer) {
  if (stamping) {
    start_stamp(sources + stride * source_of(transfer, 0), transfer);
    await_queue();
  }
  STORE(mailbox->offered, transfer + 1);
}

static void start_copy(uint64_t transfer) {
  for (size_t i = 0; i < trial.pages; i++) {
    CUDA(cudaMemcpyAsync(destination_of(transfer, i), sources + stride * source_of(transfer, i),
                         trial.bytes, cudaMemcpyDeviceToDevice, queue));
  }
}

static void await_copies(void) { CUDA(cudaStreamSynchronize(queue)); }

static void finish_receiving(uint64_t last) {
  for (size_t i = 0; i < trial.pages; i++) {
    start_check(destination_of(last, i), stamping ? last : source_of(last, i));
  }
  await_checks();
  CUDA(cudaIpcCloseMemHandle(sources));
  CUDA(cudaFree(destinations));
}
