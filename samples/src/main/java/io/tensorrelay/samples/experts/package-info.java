/// Dispatches tokens to experts on other ranks through symmetric memory.
package io.tensorrelay.samples.experts;
