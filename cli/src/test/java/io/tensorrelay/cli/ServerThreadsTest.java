package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.netty.buffer.ByteBuf;
import io.tensorrelay.samples.server.TokenServer;
import io.tensorrelay.samples.server.ToyModel;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Operators;
import reactor.netty.DisposableServer;
import reactor.util.context.Context;

/// Events that are written from another thread stall a response too rarely for a test to wait for.
@Timeout(60)
class ServerThreadsTest {
  @Test
  void eventsAreWrittenOnTheirConnectionsThreadAlone() throws Exception {
    TensorServer worker =
        TensorServer.builder()
            .device(Device.cpu())
            .route("generate", ToyModel::generate)
            .start()
            .block();
    TensorClient workers =
        TensorClient.builder()
            .device(Device.cpu())
            .addresses("127.0.0.1:" + worker.address().getPort())
            .build();
    DisposableServer server =
        TokenServer.listen(workers, new InetSocketAddress(InetAddress.getLoopbackAddress(), 0));
    Set<String> writers = ConcurrentHashMap.newKeySet();
    Hooks.onEachOperator("writers", publisher -> noteWriters(publisher, writers));
    try (EventClient client = new EventClient(server.port(), "a", 100)) {
      for (int i = 0; i < 100; i++) {
        assertThat(client.next().name()).isEqualTo("token");
      }
      assertThat(client.next().name()).isEqualTo("done");
    } finally {
      Hooks.resetOnEachOperator("writers");
      server.disposeNow();
      workers.close();
      worker.close();
    }
    assertThat(writers).singleElement().asString().startsWith("reactor-http");
  }

  private static Publisher<Object> noteWriters(Publisher<Object> publisher, Set<String> writers) {
    return Operators.lift((_, actual) -> new Spy(actual, writers)).apply(publisher);
  }

  private record Spy(CoreSubscriber<Object> actual, Set<String> writers)
      implements CoreSubscriber<Object> {
    @Override
    public Context currentContext() {
      return actual.currentContext();
    }

    @Override
    public void onSubscribe(Subscription subscription) {
      actual.onSubscribe(subscription);
    }

    @Override
    public void onNext(Object element) {
      if (element instanceof ByteBuf) {
        writers.add(Thread.currentThread().getName());
      }
      actual.onNext(element);
    }

    @Override
    public void onError(Throwable error) {
      actual.onError(error);
    }

    @Override
    public void onComplete() {
      actual.onComplete();
    }
  }
}
