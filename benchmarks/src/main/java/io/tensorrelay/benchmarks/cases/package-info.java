/// TensorRelay's own side of each case, through the public API.
package io.tensorrelay.benchmarks.cases;
