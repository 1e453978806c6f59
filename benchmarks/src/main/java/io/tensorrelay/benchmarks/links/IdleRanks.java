package io.tensorrelay.benchmarks.links;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.Relay;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.store.Store;
import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A process of ranks that each have a link to the sender, and do nothing.
public final class IdleRanks implements Worker.Side {
  private static final int FIRST = 2;
  private static final int AT_ONCE = 4;

  private final List<Relay> relays;

  private IdleRanks(Path folder, String transport, int count)
      throws IOException, InterruptedException {
    int port = Worker.await(folder.resolve(RelaySide.STORE_NOTE));
    Store store =
        onlySender(
            requireNonNull(Store.connect(DelayLine.onLoopback(port), RelaySide.LIMIT).block()));
    relays =
        requireNonNull(
            Flux.range(FIRST, count)
                .flatMap(
                    rank ->
                        RelaySide.builder(rank, transport, count)
                            .store(store)
                            .idleStrategy(IdleStrategy.PARK)
                            .receiveFrom(Plan.SENDER)
                            .waitFor(Plan.SENDER)
                            .connect(),
                    AT_ONCE)
                .collectList()
                .block());
  }

  /// Takes the session's folder, the transport, and the number of ranks.
  public static void main(String[] args) {
    Worker.serve(FIRST, () -> new IdleRanks(Path.of(args[0]), args[1], Integer.parseInt(args[2])));
  }

  /// Hides the other cards. Each rank would read them all, which takes one machine minutes.
  private static Store onlySender(Store store) {
    return (Store)
        Proxy.newProxyInstance(
            Store.class.getClassLoader(),
            new Class<?>[] {Store.class},
            (_, method, arguments) ->
                method.getName().equals("check")
                    ? Mono.just(List.of(RelaySide.SENDER_CARD).equals(arguments[0]))
                    : method.invoke(store, arguments));
  }

  @Override
  public String run(Plan plan) {
    return "";
  }

  @Override
  public void close() {
    Flux.fromIterable(relays).flatMap(relay -> relay.closeGracefully(Duration.ZERO)).blockLast();
  }
}
