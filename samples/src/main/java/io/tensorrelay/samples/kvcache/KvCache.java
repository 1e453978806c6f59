package io.tensorrelay.samples.kvcache;

import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// A pool of pages for each layer. A request has the same pages in all of them. Thread-safe.
final class KvCache implements AutoCloseable {
  static final int LAYERS = 8;
  static final int PAGE_VALUES = 16 * 1024;

  private record Claim(int pages, MonoSink<int[]> sink) {}

  private final List<PagePool> layers;
  // The page freed last is taken first, so a page that was freed too early would show at once.
  private final Deque<Integer> free = new ArrayDeque<>();
  private final Deque<Claim> claims = new ArrayDeque<>();

  KvCache(Relay relay, int pages) {
    this.layers = Stream.generate(() -> newLayer(relay, pages)).limit(LAYERS).toList();
    IntStream.range(0, pages).forEach(free::add);
  }

  /// Waits for `count` pages, and lends them to `use` as one tensor for each layer.
  ///
  /// However that ends, the pages go to another request only once they are released: a transfer
  /// that was cancelled may still be reading or writing them.
  <T> Mono<T> withPages(int count, Function<List<Tensor>, Mono<T>> use) {
    return Mono.usingWhen(
        take(count).map(this::select),
        pages -> use.apply(pages.layers),
        pages -> {
          pages.layers.forEach(Tensor::close);
          return Mono.when(pages.layers.stream().map(Tensor::released).toList())
              .doOnSuccess(_ -> giveBack(pages.numbers));
        });
  }

  @Override
  public void close() {
    layers.forEach(PagePool::close);
  }

  private static final class Pages {
    final int[] numbers;
    final List<Tensor> layers;

    Pages(int[] numbers, List<Tensor> layers) {
      this.numbers = numbers;
      this.layers = layers;
    }
  }

  private Pages select(int[] numbers) {
    return new Pages(numbers, layers.stream().map(layer -> layer.select(numbers)).toList());
  }

  private Mono<int[]> take(int count) {
    return Mono.create(sink -> {
      synchronized (this) {
        claims.add(new Claim(count, sink));
      }
      giveBack();
    });
  }

  private void giveBack(int... pages) {
    List<Runnable> grants = new ArrayList<>();
    synchronized (this) {
      IntStream.of(pages).forEach(free::push);
      while (!claims.isEmpty() && claims.element().pages() <= free.size()) {
        Claim claim = claims.remove();
        int[] granted = IntStream.generate(free::pop).limit(claim.pages()).toArray();
        // The hook runs at once if the request was cancelled while it waited.
        grants.add(() -> claim.sink().onCancel(() -> giveBack(granted)).success(granted));
      }
    }
    grants.forEach(Runnable::run);
  }

  private static PagePool newLayer(Relay relay, int pages) {
    try (Tensor memory = relay.allocate(DType.BFLOAT16, Shape.of(pages, PAGE_VALUES))) {
      return PagePool.of(memory);
    }
  }
}
