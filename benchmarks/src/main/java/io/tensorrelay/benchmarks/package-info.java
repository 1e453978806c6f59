/// Measures transfers between two processes, through the public API and against native floors.
///
/// Relays have default settings, except for a larger receive budget where tensors of over 256 MiB
/// may land on a GPU. No byte of the data is zero.
///
/// - Before the timing, except for `pages`. On the host: three tensors of a pattern, or one from 64
///   MiB up, each checked in full. On a GPU: the same.
/// - Timed sources. On the host: written in full before each transfer, with a word that names it;
///   outside the timed span when puts go one at a time. On a GPU: rotate among four buffers, filled
///   beforehand.
/// - Timed checks. On the host: each tensor's size; each tensor's or page's first, middle and last
///   word, and its last byte. On a GPU: each tensor's size; after the timing, every byte of each
///   stream's last tensor.
///
/// Heap per put is what all threads of a process allocate, the benchmark's own code included. In
/// `stream` on the host that includes allocating each source. The receiver's figure includes the
/// warm-up.
package io.tensorrelay.benchmarks;
