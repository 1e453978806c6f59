package io.tensorrelay.reactive.engine.send;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.testing.TestRelays;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;

class SendWindowTest {
  private static final long MIB = 1 << 20;
  private static final long MS = 1_000_000;

  private final SendWindow window = new SendWindow(8 * MIB, 1024 * MIB);
  private long nowNs = -5000 * MS;

  /// Sends tensors of 1 MiB for a while, each in two round trips, and returns the last rate in
  /// MiB/s.
  private long run(long roundTripNs, long linkMibPerSecond) {
    long rate = 0;
    for (int step = 0; step < 40; step++) {
      long count = window.elements(MIB);
      long tookNs = Math.max(2 * roundTripNs, count * 1000 * MS / linkMibPerSecond);
      for (int i = 0; i < count; i++) {
        nowNs += tookNs / count;
        window.onArrived(MIB, nowNs, roundTripNs);
      }
      rate = count * 1000 * MS / tookNs;
    }
    return rate;
  }

  @Test
  void itGrowsUntilALongLinkIsFullAndNoFurther() {
    assertThat(run(50 * MS, 1000)).isEqualTo(1000);
    assertThat(window.elements(MIB)).isBetween(100L, 300L);
  }

  @Test
  void itStaysSmallOnAShortLink() {
    assertThat(run(MS / 10, 5000)).isEqualTo(5000);
    assertThat(window.elements(MIB)).isEqualTo(8);
  }

  @Test
  void itIsSmallAgainAfterAPause() {
    run(50 * MS, 1000);

    window.onArrived(MIB, nowNs + 60_000 * MS, 50 * MS);

    assertThat(window.elements(MIB)).isEqualTo(8);
  }

  @Test
  void stalledStreamsShareItAndGiveItBack() {
    int streams = 300;
    try (TestRelays relays = TestRelays.pair(builder -> builder.receiveBudget(MIB, MIB));
        Tensor element = relays.rank(0).allocate(DType.UINT8, Shape.of(MIB))) {
      AtomicInteger made = new AtomicInteger();
      List<Tensor> kept = new ArrayList<>();
      List<TensorStream> open = new ArrayList<>();
      Flux<Tensor> endless =
          Flux.<Tensor>generate(sink -> sink.next(element.retain()))
              .doOnNext(_ -> made.incrementAndGet());
      Runnable stallOne =
          () -> {
            String name = "stalled-" + open.size();
            open.add(relays.rank(1).stream(0, name));
            open.getLast().receive().onErrorComplete().subscribe(kept::add);
            open.add(relays.rank(0).stream(1, name));
            open.getLast().send(endless).onErrorComplete().subscribe();
          };

      for (int i = 0; i < streams; i++) {
        stallOne.run();
      }
      int ahead = made.get() - kept.size();
      System.out.println(streams + " stalled streams hold " + ahead + " elements");
      assertThat(ahead).isBetween(streams, streams + 200);

      open.forEach(stream -> stream.cancel("enough"));
      kept.forEach(Tensor::close);
      kept.clear();
      made.set(0);
      stallOne.run();
      assertThat(made.get() - kept.size()).isEqualTo(8);
      open.forEach(stream -> stream.cancel("enough"));
      kept.forEach(Tensor::close);
    }
  }
}
