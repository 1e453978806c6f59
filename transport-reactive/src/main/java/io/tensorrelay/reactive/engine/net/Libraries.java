package io.tensorrelay.reactive.engine.net;

import java.lang.module.ModuleDescriptor.Version;
import java.util.List;
import java.util.Objects;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/// Checks the Netty and the Reactor Netty that the application's build has chosen. It names their
/// classes only as text, so that it loads without them.
public final class Libraries {
  private static final String NETTY = "4.2";
  private static final String REACTOR_NETTY = "1.3";

  private record Need(String artifact, String member, String least) {}

  private static final List<Need> NEEDS =
      List.of(
          new Need("netty-common", "io.netty.util.Version", NETTY),
          new Need("netty-buffer", "io.netty.buffer.ByteBuf", NETTY),
          new Need("netty-transport", "io.netty.channel.Channel", NETTY),
          new Need("netty-handler", "io.netty.handler.ssl.ClientAuth", NETTY),
          new Need("netty-transport-classes-epoll", "io.netty.channel.epoll.EpollMode", NETTY),
          new Need("reactor-netty-core", "reactor.netty.DisposableChannel", REACTOR_NETTY));

  private static final String PROBLEMS =
      NEEDS.stream()
          .map(Libraries::problem)
          .filter(Objects::nonNull)
          .collect(Collectors.joining(", "));

  private Libraries() {}

  /// Throws an [IllegalStateException] if one is missing or too old.
  public static void check() {
    if (!PROBLEMS.isEmpty()) {
      throw new IllegalStateException(needed() + ", but " + PROBLEMS);
    }
  }

  /// Explains what [#check] cannot see, such as an old class in a jar without versions.
  public static Throwable explain(Throwable error) {
    return error instanceof NoClassDefFoundError || error instanceof IncompatibleClassChangeError
        ? new IllegalStateException(
            "a library is missing or does not fit (" + error + "). " + needed(), error)
        : error;
  }

  private static String needed() {
    return "TensorRelay needs Netty %s and Reactor Netty %s, or newer"
        .formatted(NETTY, REACTOR_NETTY);
  }

  private static @Nullable String problem(Need need) {
    Class<?> member;
    try {
      member = Class.forName(need.member(), false, Libraries.class.getClassLoader());
    } catch (ClassNotFoundException | LinkageError e) {
      return need.artifact() + " is missing";
    }
    String version = versionOf(member);
    return version != null
            && version.matches("[0-9]+\\.[0-9]+\\.[\\w.]+")
            && Version.parse(version).compareTo(Version.parse(need.least())) < 0
        ? need.artifact() + " is " + version
        : null;
  }

  private static @Nullable String versionOf(Class<?> member) {
    if (member.getModule().isNamed()) {
      return member.getModule().getDescriptor().rawVersion().orElse(null);
    }
    // In one jar with the application, the manifest has the application's version.
    boolean repackaged =
        Objects.equals(
            member.getProtectionDomain().getCodeSource(),
            Libraries.class.getProtectionDomain().getCodeSource());
    return repackaged ? null : member.getPackage().getImplementationVersion();
  }
}
