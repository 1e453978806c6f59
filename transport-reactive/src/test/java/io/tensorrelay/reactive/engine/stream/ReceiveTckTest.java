package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.Tensor;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicLong;
import org.reactivestreams.Publisher;
import org.reactivestreams.tck.PublisherVerification;
import org.reactivestreams.tck.TestEnvironment;
import org.testng.annotations.AfterClass;
import org.testng.annotations.BeforeClass;
import reactor.core.publisher.Flux;

/// `receive()` under the Reactive Streams TCK. Each subscription is a stream that the peer serves.
public class ReceiveTckTest extends PublisherVerification<Tensor> {
  private static final long FAIL = -1;

  private final AtomicLong streams = new AtomicLong();
  private final Queue<Tensor> received = new ConcurrentLinkedQueue<>();
  private Pair pair;

  public ReceiveTckTest() {
    super(new TestEnvironment(5000, 100, 10), 1000);
  }

  @BeforeClass
  public void connect() {
    pair = Pair.connect(builder -> builder.transport("shm"));
    pair.b()
        .serve(stream ->
            stream
                .attributes()
                .flatMapMany(attributes -> {
                  long count = Long.parseLong(attributes.get("count"));
                  Flux<Tensor> endless =
                      Flux.generate(sink -> sink.next(Numbered.tensor(pair.b(), 0)));
                  return stream.send(
                      count == FAIL
                          ? Flux.error(new RejectedException("asked to fail", false))
                          : endless.take(count));
                }));
  }

  @AfterClass
  public void close() {
    pair.close();
    received.forEach(Tensor::close);
  }

  @Override
  public Publisher<Tensor> createPublisher(long elements) {
    return Flux.defer(() ->
        pair.a().stream(
                1, "tck-" + streams.incrementAndGet(), Map.of("count", Long.toString(elements)))
            .receive()
            .doOnNext(received::add));
  }

  @Override
  public Publisher<Tensor> createFailedPublisher() {
    return createPublisher(FAIL);
  }
}
