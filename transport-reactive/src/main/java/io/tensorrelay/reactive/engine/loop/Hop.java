package io.tensorrelay.reactive.engine.loop;

import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Carries what the engine gives the application to the application's threads, if it has asked for
/// that. The engine knows no more of them.
public interface Hop {
  /// Leaves everything on the thread that it comes on.
  Hop NONE =
      new Hop() {
        @Override
        public <T> Flux<T> apply(Flux<T> source, int capacity) {
          return source;
        }

        @Override
        public <T> Mono<T> apply(Mono<T> source) {
          return source;
        }

        @Override
        public Disposable run(Runnable task) {
          task.run();
          return Disposables.disposed();
        }
      };

  /// Passes demand on unchanged, but lets at most `capacity` elements wait. A cancel discards
  /// those.
  <T> Flux<T> apply(Flux<T> source, int capacity);

  <T> Mono<T> apply(Mono<T> source);

  /// Starts a task. Disposing of the result interrupts it.
  Disposable run(Runnable task);
}
