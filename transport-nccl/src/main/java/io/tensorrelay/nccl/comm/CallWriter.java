package io.tensorrelay.nccl.comm;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.nccl.ffi.NcclCollectives;
import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.ReduceOp;
import java.util.List;

/// Turns the calls of a launch into NCCL's, for one connected communicator.
///
/// @param compose whether an all-to-all is made of sends and receives
record CallWriter(Nccl nccl, long communicator, int size, boolean compose) {

  /// Issues the calls as one group, which is closed whatever happens.
  void write(List<Call> calls, long stream) {
    if (calls.isEmpty()) {
      return;
    }
    nccl.groupStart();
    try {
      for (int i = 0; i < calls.size(); i++) {
        write(calls.get(i), stream);
      }
    } finally {
      nccl.groupEnd();
    }
  }

  /// NCCL has no kernel for one rank's average of 8-bit floats, and a sum gives the same.
  private Call.Reduction reduction(Call call) {
    Call.Reduction how = requireNonNull(call.reduction());
    return size == 1 && how.op() == ReduceOp.AVERAGE
        ? new Call.Reduction(how.dtype(), ReduceOp.SUM)
        : how;
  }

  private void write(Call call, long stream) {
    NcclCollectives api = nccl.collectives();
    long from = call.source() == null ? 0 : call.from().address();
    long to = call.destination() == null ? 0 : call.to().address();
    switch (call.kind()) {
      case SEND -> nccl.send(from, call.from().bytes(), call.peer(), communicator, stream);
      case RECEIVE -> nccl.receive(to, call.to().bytes(), call.peer(), communicator, stream);
      case BROADCAST ->
          api.broadcast(from, to, call.to().bytes(), call.peer(), communicator, stream);
      case ALL_GATHER -> api.allGather(from, to, call.from().bytes(), communicator, stream);
      case REDUCE ->
          api.reduce(
              from, to, call.from().bytes(), reduction(call), call.peer(), communicator, stream);
      case ALL_REDUCE ->
          api.allReduce(from, to, call.to().bytes(), reduction(call), communicator, stream);
      case REDUCE_SCATTER ->
          api.reduceScatter(from, to, call.to().bytes(), reduction(call), communicator, stream);
      case ALL_TO_ALL -> {
        if (compose) {
          call.asTransfers(size).forEach(transfer -> write(transfer, stream));
        } else {
          api.allToAll(from, to, call.from().bytes() / size, communicator, stream);
        }
      }
      case COPY -> throw new IllegalArgumentException("a copy is no part of an NCCL group");
    }
  }
}
