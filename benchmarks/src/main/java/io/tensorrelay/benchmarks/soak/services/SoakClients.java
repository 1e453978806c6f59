package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.service.TensorClient;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;
import reactor.core.publisher.Sinks;

/// The clients' process. Its threads make one call after another, as far as the soak lets them.
public final class SoakClients {
  private static final int CLIENTS = 3;
  private static final int CALLERS = 64;

  private final ServicePlan plan;
  private final Judge judge;
  private final Sinks.Many<List<String>> addresses = Sinks.many().replay().latest();
  private final List<TensorClient> clients;

  /// A permit for each call that may start.
  private final Semaphore allowed = new Semaphore(0);

  private final AtomicInteger started = new AtomicInteger();
  private final AtomicInteger ended = new AtomicInteger();
  private volatile boolean hung;
  private int limit;

  private SoakClients(ServicePlan plan, Path folder, Path sharedMemory) throws IOException {
    this.plan = plan;
    this.judge = new Judge(folder);
    this.clients =
        Stream.generate(() ->
                plan.applyTo(TensorClient.builder(), sharedMemory)
                    .addresses(addresses.asFlux())
                    .build())
            .limit(CLIENTS)
            .toList();
  }

  /// Takes the run's folder, the folder for shared memory, and the plan.
  public static void main(String[] args) throws IOException, InterruptedException {
    SoakClients process =
        new SoakClients(
            ServicePlan.fromArguments(List.of(args).subList(2, args.length)),
            Path.of(args[0]),
            Path.of(args[1]));
    for (int i = 0; i < CALLERS; i++) {
      TensorClient client = process.clients.get(i % CLIENTS);
      Thread.ofPlatform().name("soak-caller").daemon().start(() -> process.keepCalling(client));
    }
    Orders.follow("", process::follow);
  }

  private String follow(List<String> order) throws InterruptedException {
    switch (order.getFirst()) {
      case Orders.SERVERS -> {
        addresses.tryEmitNext(order.subList(1, order.size())).orThrow();
        if (limit == 0) {
          // Or a short run could be over before the slowest server has its link.
          clients.forEach(client -> client.health().block());
        }
      }
      case Orders.DOOMED -> judge.doom(order.get(1));
      case Orders.CALL -> {
        int more = Integer.parseInt(order.get(2)) - limit;
        limit += more;
        allowed.release(more);
        int mark = Integer.parseInt(order.get(1));
        await(() -> hung || started.get() >= mark);
        return Boolean.toString(!hung);
      }
      case Orders.COUNT -> {
        await(() -> ended.get() >= (hung ? started.get() : limit));
        return judge.counts();
      }
      case Orders.MEASURE -> {
        // Each link has descriptors, so two measurements compare only with all links up.
        clients.forEach(client -> client.health().block());
        return Orders.measure(clients.stream().map(TensorClient::stats).toList(), plan);
      }
      case Orders.CLOSE -> clients.forEach(TensorClient::close);
      default -> throw new IllegalArgumentException("unknown order " + order);
    }
    return "";
  }

  private void keepCalling(TensorClient client) {
    try {
      for (allowed.acquire(); !hung; allowed.acquire()) {
        if (!new SoakCall(CallPlan.of(plan.seed(), started.getAndIncrement()), judge)
            .run(client, plan.patience())) {
          hung = true;
        }
        ended.incrementAndGet();
      }
    } catch (InterruptedException e) {
      throw new IllegalStateException("nothing should interrupt a caller", e);
    }
  }

  /// Polls, so that the callers share no lock.
  private static void await(BooleanSupplier condition) throws InterruptedException {
    while (!condition.getAsBoolean()) {
      Thread.sleep(1);
    }
  }
}
