/// The conformance kit: what every back end must do, tested between real processes and through the
/// public API alone. A back end joins by extending [io.tensorrelay.kit.Conformance] or
/// [io.tensorrelay.kit.GpuConformance].
///
/// A test gives one lambda for each rank, and each runs in a process of its own. So the lambdas may
/// use static members and serializable locals, but not the suite's fields.
package io.tensorrelay.kit;
