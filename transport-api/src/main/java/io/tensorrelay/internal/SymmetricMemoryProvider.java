package io.tensorrelay.internal;

import io.tensorrelay.group.Group;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.symmetric.SymmetricMemory;
import reactor.core.publisher.Mono;

/// The engine behind [SymmetricMemory#builder]. Found through `ServiceLoader`.
public interface SymmetricMemoryProvider {
  Mono<SymmetricMemory> allocate(Group group, SymmetricSettings settings);
}
