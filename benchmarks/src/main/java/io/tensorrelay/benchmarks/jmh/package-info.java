/// Microbenchmarks of the engine's hot parts, run by `tensor-relay bench --jmh`.
package io.tensorrelay.benchmarks.jmh;
