package io.tensorrelay.reactive.engine;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.wire.Identity;

/// How an engine works, whoever its peers are.
///
/// @param hop carries signals and handlers to the application's threads
public record EngineSettings(
    Identity self,
    RelaySettings.Access access,
    RelaySettings.Placement placement,
    RelaySettings.Flow flow,
    RelaySettings.Timing timing,
    IdleStrategy idle,
    Hop hop) {}
