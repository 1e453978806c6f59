/// The `soak` command: random transfers, cancels, timeouts and kills.
///
/// Three Java ranks and a Python rank send to each other through the public API. At even intervals,
/// while traffic goes on, one rank closes its relay under its own puts and joins again, and another
/// gets SIGKILL and is replaced. Rank 0 is spared. A further process hosts the store and keeps the
/// counts, so a kill loses none that was reported.
///
/// Most operations go in mixed rounds of up to 512 at once:
///
/// - Size: 0 to 4 KiB; one in 8 up to 128 KiB; one in 256 at, or up to 1 MiB past, the chunk sizes
///   of 1 MiB and 4 MiB.
/// - Route: `receive` on a named stream 40% (4% on a GPU); `prepare` and `get` 10%; the rest
///   `offers` and `get`, on the default or a named stream.
/// - Fault: the sender cancels 22%; a timeout of 20 µs to 5 ms 5%; the receiver cancels 3% of its
///   gets.
/// - Source: views of one pooled tensor; on the host, every fourth round is from memory outside the
///   pool.
///
/// The sources of cancelled and timed-out puts are overwritten as soon as their group, from a wave
/// of 64 operations, has ended. A tensor's name gives its id, its size and its first word, from
/// which the receiver works out every byte.
///
/// Two drills follow each round, in turn:
///
/// - Revocation: `cancel`, `fail`, `close` or `cleanup` of a stream with puts under way, and at
///   once an overwrite of their sources. Python takes part.
/// - `send`: a publisher that completes, fails halfway or is cancelled. Half of the whole ones are
///   taken with `nextTensor` and a timeout of 100 µs. Python takes part.
/// - Safe retry: puts with short timeouts, tried again whenever the error is safe to retry. Python
///   takes part.
/// - Keyed retry: the same with keys and cancels, and a `retryWindow` of 16 for 64 puts; then a
///   repeat, and another tensor under a used key. Python takes part as the receiver.
/// - Asynchronous copies: `copyFromAsync`, a put, `copyToAsync` and an overwrite, with no wait
///   between them. Receivers also queue `copyToAsync` behind their gets. Python takes part as the
///   receiver.
/// - Dropped handles: 12 MiB that neither side closes, through a receive budget of 8 MiB.
///
/// Beside that traffic, the Java ranks form one group after another, each with symmetric memory,
/// and each kill of a Java rank follows the start of one. The back end is `nccl` for that transport
/// and otherwise `host`, and the symmetric memory is on `--device`.
///
/// - Group. Plain: all-reduce behind `copyFromAsync`; all-gather. With a fault: a receive that
///   times out and is tried again; a send or a broadcast that is cancelled and overwritten; an
///   all-reduce that one rank refuses.
/// - Symmetric memory. Plain: a put with a signal; a get. With a fault: a put that is cancelled and
///   overwritten; a wait that times out.
///
/// The report counts:
///
/// - `operations`: transfers dealt to a sender, and steps dealt to a group.
/// - `delivered`: tensors that a receiver had and checked. One that outran its cancel or timeout
///   counts here as well as there.
/// - `cancelled`, `timed_out`: puts that a cancel or a timeout ended.
/// - `failed`: puts that ended with another error, and all of a round whose sender was killed.
/// - `kills`: processes killed.
/// - `wrong`: a wrong byte or shape; a tensor that arrived twice; a completed put that never
///   arrived, unless its receiver was restarted later; one that arrived though its error ruled that
///   out; a stream that was cut short and looked complete; a misused key that was accepted; a step
///   that succeeded where it had to fail; a group that failed with all members alive; an error that
///   is no `RelayException`.
/// - `hung`: an operation or a `released()` without a signal within the patience, which ends the
///   run early; a process that stops answering.
/// - `leaked`: a rank whose `stats()` are not idle when all is quiet; anything logged as never
///   closed, other than one line for each handle that was dropped on purpose; shared memory left
///   after the run; growth past an allowance.
/// - `puts` to `python_kills`: how often each kind of operation or fault happened.
///   `overwrites_refused` are those for which `copyFrom` threw.
///
/// The exit code is 1 unless `wrong`, `hung` and `leaked` are 0, and the first ten findings of each
/// kind get a line on standard error.
///
/// Rank 0 lives through the run. It is measured with all ranks quiet: after a warm-up that includes
/// a tenth of the kills, and at the end. `--json` has both, as `early` and `end`.
///
/// - `heap_bytes`, which may grow by 4 MiB: in use after a full collection.
/// - `native_bytes`, which may grow by 64 MiB: resident private memory, which includes a fixed heap
///   of 128 MiB.
/// - `shared_bytes`, which may grow by 128 MiB: resident shared memory, which includes what it maps
///   of its peers' pools.
/// - `device_bytes`, which may grow by 256 MiB: in use on the whole GPU, by `cuMemGetInfo`, so
///   other programs on it count.
/// - `threads`, which may grow by 8: the kernel's count.
/// - `descriptors`, which may grow by 4: entries of `/proc/self/fd`.
///
/// The seed fixes sizes, contents and faults. Timing still varies, and with it who sends what. The
/// Python rank needs NumPy, and PyTorch on a GPU.
package io.tensorrelay.benchmarks.soak;
