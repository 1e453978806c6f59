/// The cases for groups and symmetric memory.
package io.tensorrelay.benchmarks.groups;
