package io.tensorrelay.spring;

import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// Gives the properties under one prefix to a builder, and names the one that it refuses.
record PropertyPrefix(String name) {
  static final PropertyPrefix SERVER = new PropertyPrefix("tensorrelay.server");
  static final PropertyPrefix CLIENTS = new PropertyPrefix("tensorrelay.clients");

  PropertyPrefix child(String key) {
    return new PropertyPrefix(name + "." + key);
  }

  <T> void apply(String key, @Nullable T value, Consumer<T> setter) {
    try {
      if (value != null) {
        setter.accept(value);
      }
    } catch (RuntimeException e) {
      throw new SetupException(child(key).name(), e);
    }
  }
}
