/// `bench --all`: its rows, its targets, and how they are run and shown.
///
/// `--all` prints a table of medians over the rounds, with their spread and TensorRelay's ratio to
/// each floor and peer. Then it lists each target as met, not met or not measured. What is not
/// installed shows as absent. The JSON has `rows` and `targets`.
///
/// - Each contender keeps its processes for the whole run, asleep between its trials.
/// - Sizes run from 128 B to 1 GiB. At each size the contenders take turns, in reverse order every
///   other round.
/// - A JVM's trial counts as warm-up, and is repeated, if its JIT compilers worked for over a
///   quarter of it: up to eight times in the first round, and once in later ones. That holds for
///   RSocket and Aeron too.
/// - `idle` has one round of twelve spans, `beside` three spans a round, `parked` four, the `every`
///   and `varied` rows eight, and the rows of 10,000 streams five, after as long a warm-up. 1 GiB
///   has one round, except on `cuda-ipc`.
///
/// A trial times three transfers at least.
package io.tensorrelay.benchmarks.suite;
