package io.tensorrelay.symmetric;

import io.tensorrelay.group.Group;
import io.tensorrelay.spi.SymmetricSettings;
import reactor.core.publisher.Mono;

/// The engine behind [SymmetricMemory#builder]. Found through `ServiceLoader`; not for
/// applications.
public interface SymmetricMemoryProvider {
  Mono<SymmetricMemory> allocate(Group group, SymmetricSettings settings);
}
