package io.tensorrelay.symmetric;

/// A 32-bit word in one rank's symmetric buffer, used as a counter that only rises.
///
/// @param offset in bytes, a multiple of 4
public record Signal(int rank, long offset) {}
