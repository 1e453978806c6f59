/// The soak of clients and servers.
///
/// It runs on `shm`, `tcp` or `cuda-ipc`, and an operation is a call. One process with three
/// clients keeps 64 calls open to three Java servers and a Python one. Each server but the first in
/// turn gets SIGKILL and is replaced, and its replacement gets SIGTERM and is replaced too, while
/// calls go on. `--kills` counts those pairs.
///
/// - Route: unary: reactive 30%, blocking 12%, batched 12%. Up to six replies: plain 12%, from the
///   call's pool on a thread 10%. Up to six requests 10%. A leased echo of up to six 14%. And 24
///   calls in a row of each 1,024 to a route with one place and a queue of one.
/// - Size: 0 to 4 KiB; one in 8 up to 128 KiB; one in 512 of 1 to 2 MiB; one in 2,048 of 4 to 5
///   MiB.
/// - Memory: half of the requests and a third of the replies are leased, on `--device`, and the
///   others plain.
/// - Fault: a hang-up after 10 µs to 40 ms 10%, or after some reply 6%; a deadline in that range
///   6%; a status from the handler 4%.
///
/// Half of the streaming handlers whose call is to be cut short never end by themselves. A call's
/// requests are overwritten as soon as it has failed or been cancelled. Both sides check every
/// byte, and a server appends each call's id to a file before it handles the call.
///
/// The report counts:
///
/// - `calls`: made. Each is one of `ok`, `aborted` (by its handler, as asked), `cancelled`,
///   `deadline_exceeded`, `refused` (by the full route of every server) and `lost` (with a server
///   that was killed).
/// - `ran`, `replies`, `python_calls`: calls that a handler had; replies that were checked; calls
///   that ended on a Python server.
/// - `overwrites`, `overwrites_refused`: requests that were overwritten, and those for which
///   `copyFrom` threw.
/// - `wrong`: a wrong byte, value, trailer or number of messages; a status that nothing injected
///   explains, such as any failure from a drain; an early deadline; a refused call that ran.
/// - `hung`: a call or a drain that takes longer than the patience, which ends the run early; a
///   process that stops answering.
/// - `run_twice`: an id that the servers have recorded more than once.
/// - `leaked`: a client or a server whose stats are not idle when all is quiet; anything logged as
///   never closed; shared memory left after the run; growth past an allowance.
///
/// The exit code is 1 unless the last four are 0. The clients' process and the first server are
/// measured as rank 0 is in the soak of ranks, under `clients` and `server` in the JSON.
package io.tensorrelay.benchmarks.soak.services;
