package io.tensorrelay.reactive.engine.link;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.support.Damage;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.support.Proxy;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.util.retry.Retry;

/// Real `tcp` links through a proxy that swallows or spoils their bytes.
class BadNetworkTest {
  private final Meeting meeting = new Meeting();

  @AfterEach
  void close() {
    meeting.close();
  }

  private RelayBuilder builder(int rank) {
    return meeting
        .builder(rank, 3)
        .transport("tcp")
        .maxMessageBytes(1 << 20)
        .peerTimeout(Duration.ofSeconds(1));
  }

  @Test
  void aLinkThatDropsEverythingIsNoticedByBothSidesAndRebuilt() throws IOException {
    Relay near = meeting.connect(builder(0).waitFor());
    try (Proxy proxy = meeting.divert(0)) {
      Relay far = meeting.connect(builder(1).waitFor(0));
      Meeting.deliver(near, far, 100_000);
      CompletableFuture<?> sending =
          near.stream(1, "flow").send(Numbered.range(near, Integer.MAX_VALUE)).then().toFuture();
      AtomicInteger arrived = new AtomicInteger();
      CompletableFuture<?> receiving =
          far.stream(0, "flow")
              .receive()
              .map(Numbered::take)
              .doOnNext(arrived::set)
              .then()
              .toFuture();
      Pair.await(() -> arrived.get() > 100, () -> arrived);

      proxy.dropEverything();

      List<String> reasons = new ArrayList<>();
      for (CompletableFuture<?> side : List.of(sending, receiving)) {
        Throwable error =
            side.handle((_, failure) -> failure).orTimeout(5, TimeUnit.SECONDS).join();
        assertThat(error).isInstanceOf(PeerLostException.class);
        reasons.add(error.getMessage());
      }
      // The side that notices first may tell the other, as it dials again past the proxy.
      assertThat(reasons).anyMatch(reason -> reason.contains("silent"));
      Retry untilRebuilt = Retry.fixedDelay(Long.MAX_VALUE, Duration.ofMillis(10));
      CompletableFuture<Integer> next =
          far.receive(0).retryWhen(untilRebuilt).next().map(Numbered::take).toFuture();
      Numbered.put(near, near.to(1), 7, TransferOptions.DEFAULT)
          .retryWhen(untilRebuilt)
          .block(Meeting.LIMIT);
      assertThat(next.join()).isEqualTo(7);
    }
  }

  @Test
  void spoiledBytesCostOnlyTheirOwnLink() throws IOException {
    try (Logs logs = new Logs()) {
      Relay target = meeting.connect(builder(0).waitFor().peerTimeout(Meeting.LIMIT));
      Relay bystander = meeting.connect(builder(2).waitFor(0).peerTimeout(Meeting.LIMIT));
      target.serve(in -> in.send(in.receive()));
      // A named stream does not outlive its link, so this one shows that the link was never lost.
      TensorStream steady = bystander.stream(0, "steady");
      BlockingQueue<Integer> echoes = new LinkedBlockingQueue<>();
      var _ = steady.receive().map(Numbered::take).subscribe(echoes::add, _ -> {});
      try (Proxy proxy = meeting.divert(0)) {
        for (int seed = 0; seed < 12; seed++) {
          sendSpoiled(proxy, seed);
          Numbered.put(bystander, steady, seed, TransferOptions.DEFAULT).block(Meeting.LIMIT);
          Pair.await(() -> !echoes.isEmpty(), () -> "no echo");
          assertThat(echoes.remove()).isEqualTo(seed);
        }
      }
      steady.close();
      Pair.awaitIdle(target, bystander);
      assertThat(logs.text()).contains("it broke the protocol");
      logs.assertNothingUnexpected();
    }
  }

  private void sendSpoiled(Proxy proxy, int seed) {
    SplittableRandom random = new SplittableRandom(seed);
    proxy.rewriteInbound(bytes -> bytes);
    Relay sender = meeting.connect(builder(1).waitFor(0, 2).peerTimeout(Meeting.LIMIT));
    TensorStream stream = sender.stream(0, "spoiled");
    var _ = stream.receive().subscribe(Tensor::close, _ -> {});
    stream.attributes().block(Meeting.LIMIT);
    proxy.rewriteInbound(bytes -> random.nextInt(3) == 0 ? Damage.of(bytes, 80, random) : bytes);

    Flux<Tensor> tensors =
        Flux.range(0, Integer.MAX_VALUE)
            .map(n -> Numbered.tensor(sender, n, n % 2 == 0 ? 64 : 50_000, Device.cpu()));
    assertThatThrownBy(() ->
            stream
                .send(tensors, TransferOptions.within(Duration.ofMillis(200)))
                .blockLast(Meeting.LIMIT))
        .isInstanceOf(RelayException.class);
    sender.closeGracefully(Duration.ZERO).block(Meeting.LIMIT);
  }
}
