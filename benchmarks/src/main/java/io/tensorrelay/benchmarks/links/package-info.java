/// `bench --case long-link` and `--case idle-peers`: the rate of one `send` on a link that is long,
/// or has many idle neighbours.
///
/// The sender stamps each tensor anew, and sends for the warm-up and the timed span. The receiver
/// checks each stamp, and counts arrivals after the warm-up. Relays have default settings, and the
/// contenders take turns in each round.
///
/// - `long-link` runs `tcp` and a plain socket, each through a
///   [io.tensorrelay.benchmarks.links.DelayLine] in the sender's process.
/// - `idle-peers` runs a sender that also has links to 1,000 idle ranks, which share a third
///   process, and one that has none. That one is also measured before the idle ranks start, since
///   their heartbeats take from both on a small machine.
package io.tensorrelay.benchmarks.links;
