/// Native programs that make the same exchange as a transport, with nothing else.
///
/// A floor has the same window as TensorRelay, and writes and checks its timed data in the same
/// way. It is compiled where it runs, with `cc` or `nvcc`.
///
/// - `shm` floor: an offer through shared memory, one `memcpy` by the receiver for each tensor or
///   page, and an acknowledgement; both sides spin.
/// - `tcp` floor: one blocking socket, and a byte back.
/// - `cuda-ipc` floor: as for `shm`, with `cudaMemcpyAsync` out of an IPC mapping, and one
///   `cudaStreamSynchronize` for all the offers seen.
/// - `nccl` floor, with `--self`: one group of a send and a receive for each tensor, in the library
///   file that Java loads.
/// - floor of a group of one: the same NCCL call, and `cudaStreamSynchronize`.
/// - signal floor: the same copy and stream memory operations on an IPC mapping, and
///   `cudaStreamSynchronize`.
/// - host-to-device floor: one `cudaMemcpyAsync` out of pinned memory, in one process.
package io.tensorrelay.benchmarks.floors;
