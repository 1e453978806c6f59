package io.tensorrelay.reactive.engine.wire;

/// Who one end of a link is. The engine only passes these on.
///
/// @param id the number by which the application knows it, as in a `Completion`
/// @param name its engine id
/// @param label how errors and logs name it
public record Identity(int id, String name, String label) {}
