/// Other libraries, making the same exchange on the same data.
///
/// Each has the same window as TensorRelay, and writes and checks its timed data in the same way.
///
/// - `torch.distributed` collectives: the same collective, until its stream is idle. "In step" adds
///   an untimed Gloo barrier before each.
/// - Gloo, `torch.distributed` NCCL: `send` and `recv` into a kept tensor, then a word back over
///   Gloo; one tensor at a time.
/// - `torch.multiprocessing`: a CUDA tensor through a pipe, a copy by the receiver, and a word
///   back.
/// - RSocket: request and response over TCP, with direct buffers and zero-copy decoding; the
///   payload is checked where it lies.
/// - Aeron IPC: exclusive publications, 1 MiB terms, a 64 KiB MTU and a driver invoked by the
///   sender; the receiver copies into a tensor's memory and acknowledges each poll.
package io.tensorrelay.benchmarks.peers;
