/// Measures transfers between two processes, through the public API and against native floors.
package io.tensorrelay.benchmarks;
