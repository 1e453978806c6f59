/// The `soak` command: random transfers, cancels, timeouts and kills among three processes.
package io.tensorrelay.benchmarks.soak;
