package io.tensorrelay.reactive.engine.net;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.regex.Pattern;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Looks addresses up, and prints them as a user would type them.
public final class Addresses {
  private static final Pattern LITERAL_OR_LOCALHOST =
      Pattern.compile("(?i)[0-9.]+|.*:.*|ip6-loopback|(.*[.-])?localhost[46]?(\\..*)?");

  private Addresses() {}

  /// Uses the JDK's resolver, which knows the system's configuration but blocks.
  public static Mono<List<InetSocketAddress>> resolve(InetSocketAddress address) {
    return Mono.<List<InetSocketAddress>>create(
            sink -> {
              try {
                sink.success(address.isUnresolved() ? lookUp(address) : List.of(address));
              } catch (UnknownHostException e) {
                // A lookup outlives its cancellation, and nobody is left to hear of its failure.
                sink.success(List.of());
              }
            })
        .subscribeOn(Schedulers.boundedElastic())
        .filter(found -> !found.isEmpty())
        .switchIfEmpty(Mono.error(() -> new UnknownHostException("unknown host")));
  }

  private static List<InetSocketAddress> lookUp(InetSocketAddress address)
      throws UnknownHostException {
    return Arrays.stream(InetAddress.getAllByName(address.getHostString()))
        .map(host -> new InetSocketAddress(host, address.getPort()))
        .toList();
  }

  public static String describe(InetSocketAddress address) {
    String host = address.getHostString();
    return (host.contains(":") ? "[" + host + "]" : host) + ":" + address.getPort();
  }

  /// Whether a dial to any of these leaves from an address off loopback.
  public static boolean leadOffLoopback(List<InetAddress> hosts) {
    return !hosts.isEmpty()
        && hosts.stream().noneMatch(host -> host.isLoopbackAddress() || host.isAnyLocalAddress());
  }

  /// Whether `given` is a name that other hosts may know this one by, though here it has resolved
  /// to loopback. Debian's hosts file does that to the host's own name.
  public static boolean hidesThisHost(InetSocketAddress given, InetAddress resolved) {
    return resolved.isLoopbackAddress()
        && !LITERAL_OR_LOCALHOST.matcher(given.getHostString()).matches();
  }

  /// Says what to do about a name that [#hidesThisHost].
  public static String explainHidden(InetSocketAddress given, InetAddress resolved) {
    return "'%s' is %s on this host, so it listens only on loopback. For ranks on other hosts, %s"
        .formatted(given.getHostString(), resolved.getHostAddress(), Exposure.REMEDY);
  }

  /// The innermost cause, which Reactor Netty's own messages leave out.
  public static String describe(Throwable error) {
    Throwable cause = error.getCause();
    return cause != null
        ? describe(cause)
        : Objects.requireNonNullElse(error.getMessage(), error.getClass().getSimpleName());
  }
}
