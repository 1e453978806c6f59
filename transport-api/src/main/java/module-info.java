import org.jspecify.annotations.NullMarked;

/// Tensors, the relay's interfaces, and the contracts that back ends implement.
@NullMarked
module io.tensorrelay.api {
  requires transitive org.jspecify;
  requires transitive org.reactivestreams;
  requires transitive reactor.core;

  exports io.tensorrelay;
  exports io.tensorrelay.dlpack;
  exports io.tensorrelay.error;
  exports io.tensorrelay.group;
  exports io.tensorrelay.spi;
  exports io.tensorrelay.store;
  exports io.tensorrelay.symmetric;
  exports io.tensorrelay.tensor;

  uses io.tensorrelay.RelayProvider;
  uses io.tensorrelay.group.GroupProvider;
  uses io.tensorrelay.store.StoreProvider;
  uses io.tensorrelay.symmetric.SymmetricMemoryProvider;
}
