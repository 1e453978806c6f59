/// `bench --case calls`: a JVM gateway before a Python worker, on services and on gRPC.
package io.tensorrelay.benchmarks.calls;
