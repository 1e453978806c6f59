/// `bench --all`: its rows, its targets, and how they are run and shown.
package io.tensorrelay.benchmarks.suite;
