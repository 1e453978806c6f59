package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.TensorClient;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Supplier;
import javax.net.ssl.SSLContext;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

@Command(
    name = "call",
    description = "Calls a route of a pool of servers, or asks whether they are ready.",
    footer = {
      "",
      "A failure on this side, such as a full disk, is CANCELLED with its cause. The",
      "first deadline starts once the servers are dialled, or after 2 s of that.",
      "--health refuses the options that shape a call, other than --deadline.",
      "",
      "--out does not go with --times above 1. It takes twice its size on disk until",
      "the end, and its __metadata__ from MODEL. A name that comes again among the",
      "replies gets a suffix: x, x.1, x.2. A tensor without a name is called",
      "'tensor'.",
      "",
      "With --send, a tensor travels as tensor-relay.N if its name is empty, is over",
      "1024 bytes, starts with ':' or 'tensor-relay.', or is a key of --with. One",
      "over 4 GiB travels under such names as several requests of 16 MiB. --out",
      "restores both."
    },
    sortOptions = false)
final class CallCommand implements Callable<Integer> {
  private static final int MAX_CONCURRENCY = 16_000;
  private static final Duration FIRST_DIAL = Duration.ofSeconds(2);
  private static final List<String> OF_CALLS =
      List.of(
          "--send",
          "--out",
          "--with",
          "--times",
          "--concurrency",
          "--header",
          "--affinity",
          "--wait");

  @Parameters(
      index = "0",
      paramLabel = "ADDRESS[,ADDRESS...]",
      description = "The servers, each as HOST:PORT. A name stands for all its addresses.")
  String addresses = "";

  @Parameters(
      index = "1",
      arity = "0..1",
      paramLabel = "ROUTE",
      description = "What to call, such as echo or ticks.")
  @Nullable String route;

  @Option(
      names = "--health",
      description = "Calls nothing, and prints a line for each server. Exits 0 if all are ready.")
  boolean health;

  @Option(
      names = "--send",
      paramLabel = "MODEL",
      description = "Sends a request for each tensor of a safetensors file, index or folder.")
  @Nullable Path model;

  @Option(
      names = "--out",
      paramLabel = "FILE",
      description = "Gets the replies' tensors as a safetensors file, if the call is OK.")
  @Nullable Path out;

  @Option(
      names = "--with",
      paramLabel = "KEY=VALUE",
      description = "A value of each request: a JSON number, boolean or string, or else text.")
  List<String> with = new ArrayList<>();

  @Option(
      names = "--deadline",
      paramLabel = "DURATION",
      description = "For each call, such as 250ms or 1s. By default there is none.")
  @Nullable Duration deadline;

  @Option(
      names = "--times",
      paramLabel = "N",
      description = "How many calls to make; by default 1.")
  int times = 1;

  @Option(
      names = "--concurrency",
      paramLabel = "N",
      description = "How many run at once; by default 1.")
  int concurrency = 1;

  @Option(
      names = "--json",
      description = "Prints one line of JSON for each call or server, and nothing else.")
  boolean json;

  @Option(names = "--header", paramLabel = "KEY=VALUE", description = "A header of each call.")
  List<String> headers = new ArrayList<>();

  @Option(
      names = "--affinity",
      paramLabel = "KEY",
      description = "Calls with the same key go to the same server.")
  @Nullable String affinity;

  @Option(
      names = "--wait",
      description = "Waits while no server is ready, where a call would be UNAVAILABLE.")
  boolean waitForReady;

  @Option(
      names = "--tls-ca",
      paramLabel = "PEM",
      description = "Speaks TLS, and trusts the servers that one of these has signed for.")
  @Nullable Path authorities;

  @Mixin TlsOptions tls = new TlsOptions();
  @Mixin TransportOptions options = new TransportOptions();

  // A client listens nowhere. It takes the flag so that a script can give both sides the same
  // options.
  @Option(names = TrustOption.NAME, hidden = true)
  boolean trustedNetwork;

  @Spec @Nullable CommandSpec spec;

  @Override
  public Integer call() {
    checkOptions();
    try (CallPrinter printer = new CallPrinter(json, times > 1);
        TensorClient client = input(this::client)) {
      return (route == null ? probe(client, printer) : call(client, route, printer))
          ? ExitCode.OK
          : ExitCode.SOFTWARE;
    }
  }

  private void checkOptions() {
    require(health || route != null, "name a ROUTE to call, or ask for --health");
    require(!health || route == null, "--health calls nothing, so it does not go with a ROUTE");
    for (String name : OF_CALLS) {
      require(
          !health || !requireNonNull(spec).commandLine().getParseResult().hasMatchedOption(name),
          "--health calls nothing, so it does not go with " + name);
    }
    require(times >= 1, "--times must be at least 1");
    require(
        concurrency >= 1 && concurrency <= MAX_CONCURRENCY,
        "--concurrency must be from 1 to " + MAX_CONCURRENCY);
    require(
        out == null || times == 1,
        "--out holds the replies of one call, so it does not go with --times " + times);
  }

  private TensorClient client() {
    ClientBuilder builder = options.applyTo(TensorClient.builder()).addresses(addresses);
    SSLContext context = tls.context(authorities);
    return (context == null ? builder : builder.tls(context)).build();
  }

  private boolean probe(TensorClient client, CallPrinter printer) {
    var _ = input(client::device);
    Mono<List<Health>> asked = client.health();
    if (deadline != null) {
      asked =
          asked.timeout(
              deadline,
              Mono.error(
                  new IllegalStateException("not every server has answered before the deadline")));
    }
    List<Health> servers = requireNonNull(asked.block());
    servers.forEach(server -> printer.health(server).block());
    return !servers.isEmpty() && servers.stream().allMatch(Health::isReady);
  }

  private boolean call(TensorClient client, String name, CallPrinter printer) {
    ClientCall call = input(() -> settings(client.route(name)));
    Message values = input(() -> RequestValues.of(with));
    try (ModelRequests sent =
            model == null
                ? null
                : input(() ->
                    new ModelRequests(
                        requireNonNull(model), values, ModelRequests.MAX_WHOLE_BYTES));
        ReplyFile file =
            out == null ? null : input(() -> new ReplyFile(requireNonNull(out), sent))) {
      start(client);
      Flux<Message> requests = sent == null ? null : sent.messages(client);
      return requireNonNull(
          Flux.range(1, times)
              .flatMap(
                  number -> new CallRun(number, printer, file).run(call, values, requests),
                  concurrency)
              .reduce(true, Boolean::logicalAnd)
              .block());
    }
  }

  /// A new JVM's first link takes most of a second, which would use up a short deadline.
  private void start(TensorClient client) {
    var _ = input(client::device);
    if (deadline != null) {
      client.health().take(FIRST_DIAL).block();
    }
  }

  private ClientCall settings(ClientCall plain) {
    ClientCall call = waitForReady ? plain.waitForReady() : plain;
    for (String text : headers) {
      Map.Entry<String, String> header = Arguments.pair("--header", text);
      call = call.header(header.getKey(), header.getValue());
    }
    call = deadline == null ? call : call.deadline(deadline);
    return affinity == null ? call : call.affinity(affinity);
  }

  /// Runs a step whose refusal is the user's to mend.
  private static <T> T input(Supplier<T> step) {
    try {
      return step.get();
    } catch (IllegalArgumentException | SafetensorsException e) {
      throw new BadInputException(e);
    }
  }

  private static void require(boolean condition, String problem) {
    if (!condition) {
      throw new BadInputException(problem);
    }
  }
}
