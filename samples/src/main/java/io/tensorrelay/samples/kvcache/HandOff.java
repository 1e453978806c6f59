package io.tensorrelay.samples.kvcache;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The two sides of the hand-off. Decode asks for each request's cache on a stream of its own.
///
/// Eight requests run at once, each with 1 to 32 pages of 32 KiB in each of 8 layers. Every third
/// is cancelled up to 400 µs after the `get` of one layer begins. It counts as "within a layer" if
/// that `get` had not finished, so that count varies. Each side has only 96 pages, and gives out
/// first those that were freed last.
public final class HandOff {
  public static final int PREFILL = 0;
  public static final int DECODE = 1;

  private static final int CONCURRENCY = 8;
  private static final int MAX_PAGES = 32;
  // Too few for every request at once, so that freed pages are always wanted.
  private static final int POOL_PAGES = 3 * MAX_PAGES;
  private static final long MAX_CANCEL_DELAY_NS = 400_000;

  /// How a request ended.
  public enum Outcome {
    RIGHT,
    WRONG,
    /// Cancelled while a layer's get was unfinished.
    CANCELLED_IN_A_LAYER,
    CANCELLED_BETWEEN_LAYERS
  }

  private HandOff() {}

  /// Computes each layer of a request and sends its pages, until decode has closed.
  public static void prefill(Relay relay) {
    try (KvCache cache = new KvCache(relay, POOL_PAGES)) {
      var _ =
          relay.serve(stream -> {
            int request = Integer.parseInt(stream.name());
            return cache.withPages(pagesOf(request), layers -> send(stream, request, layers));
          });
      relay.receive().blockLast();
    }
  }

  /// Fetches and checks the caches of many requests, and cancels every third in the middle.
  public static Map<Outcome, Long> decode(Relay relay, int requests) {
    try (KvCache cache = new KvCache(relay, POOL_PAGES)) {
      return requireNonNull(
          Flux.range(0, requests)
              .flatMap(
                  request ->
                      cache.withPages(pagesOf(request), layers -> fetch(relay, request, layers)),
                  CONCURRENCY)
              .collect(Collectors.groupingBy(outcome -> outcome, Collectors.counting()))
              .block());
    }
  }

  private static Mono<Void> send(TensorStream stream, int request, List<Tensor> layers) {
    // A layer moves while the next is computed.
    Flux<Tensor> computed =
        Flux.range(0, KvCache.LAYERS)
            .publishOn(Schedulers.boundedElastic())
            .concatMap(layer -> layers.get(layer).copyFromAsync(contents(request, layer)));
    return stream.send(computed).then();
  }

  private static Mono<Outcome> fetch(Relay relay, int request, List<Tensor> layers) {
    TensorStream stream = relay.stream(PREFILL, Integer.toString(request));
    SplittableRandom random = new SplittableRandom(request);
    int fatalLayer = request % 3 == 0 ? random.nextInt(KvCache.LAYERS - 1) : -1;
    Duration delay = Duration.ofNanos(1 + random.nextLong(MAX_CANCEL_DELAY_NS));
    // The timer may lose every race, so some are cancelled as soon as their get has begun.
    Mono<Long> cancel = request % 9 == 0 ? Mono.just(0L) : Mono.delay(delay);
    return stream
        .offers()
        .index()
        .concatMap(offer -> {
          int layer = offer.getT1().intValue();
          Mono<?> get = relay.get(offer.getT2(), layers.get(layer));
          return layer != fatalLayer
              ? get.then(Mono.<Outcome>empty())
              : Mono.firstWithSignal(
                  get.thenReturn(Outcome.CANCELLED_BETWEEN_LAYERS),
                  cancel.thenReturn(Outcome.CANCELLED_IN_A_LAYER));
        })
        .next()
        .doOnTerminate(() -> stream.cancel("the request has ended"))
        .switchIfEmpty(check(request, layers));
  }

  private static Mono<Outcome> check(int request, List<Tensor> layers) {
    return Flux.range(0, KvCache.LAYERS)
        .publishOn(Schedulers.boundedElastic())
        .all(layer ->
            MemorySegment.ofArray(layers.get(layer).toByteArray())
                    .mismatch(contents(request, layer))
                < 0)
        .map(right -> right ? Outcome.RIGHT : Outcome.WRONG);
  }

  private static int pagesOf(int request) {
    return 1 + new SplittableRandom(~request).nextInt(MAX_PAGES);
  }

  /// Stands in for attention: bytes that no other request or layer has.
  private static MemorySegment contents(int request, int layer) {
    byte[] bytes = new byte[pagesOf(request) * KvCache.PAGE_VALUES * Short.BYTES];
    new SplittableRandom((long) request * KvCache.LAYERS + layer).nextBytes(bytes);
    return MemorySegment.ofArray(bytes);
  }
}
