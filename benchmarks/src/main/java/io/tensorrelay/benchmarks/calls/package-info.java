/// `bench --case calls`: a JVM gateway before a Python worker, on services and on gRPC.
///
/// The gateway opens 256 calls, and the worker yields 8 KiB on each every 20 ms, all on the same
/// ticks. The gateway checks every byte. The warm-up has calls of its own. gRPC uses loopback TCP.
///
/// - Gateway. TensorRelay: `TensorClient` with default settings, and plain values. gRPC: grpc-java
///   1.85.1 on Netty, with bare bytes and a direct executor.
/// - Worker. TensorRelay: `tensor_relay.Server`, with an `async` generator. gRPC: grpcio's asyncio
///   server, with the same generator.
///
/// The JSON has:
///
/// - `p50_us`, `p99_us`: lateness: from the tick at which a message is due until the gateway has
///   it, by the host's monotonic clock.
/// - `jvm_cpu_us`, `python_cpu_us`: the CPU time of the whole process from the first tick to the
///   last call's end, for each message.
/// - `grpc`: the same four for gRPC.
/// - `p50_ratio`, `p99_ratio`, `jvm_cpu_ratio`, `python_cpu_ratio`: TensorRelay's over gRPC's.
///
/// A side that cannot keep up with the ticks falls further behind, so its lateness then grows with
/// `--seconds`. Without grpcio, or in the GPU bundle, which has no grpc-java, it says so on
/// standard error and reports TensorRelay alone.
package io.tensorrelay.benchmarks.calls;
