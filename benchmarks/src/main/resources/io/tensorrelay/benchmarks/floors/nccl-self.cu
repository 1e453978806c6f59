// The floor of nccl to self: one group of a send and a receive for each tensor.
#include "alone.h"
#include "nccl.h"

static int (*group_start)(void), (*group_end)(void);
static int (*send_to)(void *, size_t, int, int, void *, cudaStream_t);
static int (*receive_from)(void *, size_t, int, int, void *, cudaStream_t);

static void set_up(void) {
  connect_to_self();
  find("ncclGroupStart", group_start);
  find("ncclGroupEnd", group_end);
  find("ncclSend", send_to);
  find("ncclRecv", receive_from);
}

static void offer(uint64_t transfer) {
  unsigned char *source = sources + transfer % SOURCES * stride;
  NCCL(group_start());
  NCCL(send_to(source, trial.bytes, NCCL_UINT8, 0, communicator, queue));
  NCCL(receive_from(destination_of(transfer), trial.bytes, NCCL_UINT8, 0, communicator, queue));
  NCCL(group_end());
  queued = transfer + 1;
}
