/// What every contender shares: the plan of a trial, its data, its clock and its processes.
package io.tensorrelay.benchmarks.harness;
