/// What sending its rows costs a decode loop in Python.
package io.tensorrelay.benchmarks.decode;
