package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RelayException;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.TensorServer;
import java.nio.file.Path;
import java.time.Duration;
import javax.net.ssl.SSLContext;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import reactor.core.publisher.Mono;

@Command(
    name = "listen",
    description = "Serves the routes echo and ticks, and drains on SIGTERM or SIGINT.",
    footer = {
      "",
      "It prints 'listening on HOST:PORT as NAME' once it is ready, and exits 0 once",
      "it has drained. A port in use is exit code 2.",
      "",
      "ticks sends 'count' messages {\"tick\": i}, from 0. The first comes at once and",
      "the others 'every_ms' apart on a fixed schedule, or at the client's pace if",
      "that is slower. count is a whole number from 0 to 10^9, by default 1. every_ms",
      "is from 0, the default, to 86400000, and may be fractional. Each may be a",
      "string that holds the number. Any other value is INVALID_ARGUMENT."
    },
    sortOptions = false)
final class ListenCommand implements Runnable {
  @Parameters(
      paramLabel = "HOST:PORT",
      description = "The address to bind. Port 0 takes a free one.")
  String address = "";

  @Option(
      names = "--id",
      paramLabel = "NAME",
      description = "What clients know it as. By default the host's name and the process's id.")
  @Nullable String id;

  @Option(
      names = "--drain-timeout",
      paramLabel = "DURATION",
      description = "How long running calls may go on after a signal. By default 25s.")
  Duration drainTimeout = Duration.ofSeconds(25);

  @Mixin TlsOptions tls = new TlsOptions();

  @Option(
      names = "--tls-client-ca",
      paramLabel = "PEM",
      description = "Admits only clients with a certificate that one of these has signed.")
  @Nullable Path clientAuthorities;

  @Mixin TransportOptions options = new TransportOptions();
  @Mixin TrustOption network = new TrustOption();

  static ServerBuilder withRoutes(ServerBuilder builder) {
    return builder
        .route("echo", call -> call.usingRequests(Mono::just))
        .route("ticks", call -> call.request().flatMapMany(Ticks::answer));
  }

  @Override
  public void run() {
    TensorServer server = bind();
    Thread drain = new Thread(() -> drainAndExit(server), "tensor-relay-exit");
    Runtime.getRuntime().addShutdownHook(drain);
    // Only now, so that no call runs which a signal would cut short.
    server.setReady(true);
    String host = address.substring(0, address.lastIndexOf(':'));
    System.out.println(
        "listening on " + host + ":" + server.address().getPort() + " as " + server.id());

    server.closed().onErrorComplete().block();
    try {
      Runtime.getRuntime().removeShutdownHook(drain);
    } catch (IllegalStateException signalled) {
      return;
    }
    throw new IllegalStateException("the server has stopped, though no signal told it to");
  }

  private TensorServer bind() {
    if (clientAuthorities != null && tls.certificate == null) {
      throw new BadInputException("--tls-client-ca needs --tls-cert and --tls-key");
    }
    try {
      var _ = Arguments.address(address);
      ServerBuilder builder =
          options
              .applyTo(withRoutes(TensorServer.builder()))
              .listenOn(address)
              .trustedNetwork(network.isTrusted())
              .requireClientCertificates(clientAuthorities != null)
              .drainTimeout(drainTimeout)
              .drainOnShutdown(false);
      if (id != null) {
        builder.id(id);
      }
      SSLContext context = tls.context(clientAuthorities);
      if (context != null) {
        builder.tls(context);
      }
      return requireNonNull(builder.bind().block());
    } catch (IllegalArgumentException | RelayException e) {
      throw new BadInputException(e);
    }
  }

  /// A JVM that a signal ends exits with that signal's code, unless it halts first.
  private static void drainAndExit(TensorServer server) {
    server.close();
    Runtime.getRuntime().halt(ExitCode.OK);
  }
}
