/// Native programs that make the same exchange as a transport, with nothing else.
package io.tensorrelay.benchmarks.floors;
