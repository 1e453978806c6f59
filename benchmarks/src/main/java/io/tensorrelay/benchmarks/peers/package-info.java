/// Other libraries, making the same exchange on the same data.
package io.tensorrelay.benchmarks.peers;
