package io.tensorrelay.spring;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.service.ServiceBuilder;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.ssl.SslBundles;
import org.springframework.util.unit.DataSize;

/// The properties that a server and a client share. A null leaves the builder's default.
interface LinkProperties {
  @Nullable String id();

  @Nullable String secret();

  @Nullable String sslBundle();

  @Nullable String transport();

  @Nullable String device();

  @Nullable String landOn();

  @Nullable String sharedMemoryDirectory();

  @Nullable Map<String, String> options();

  @Nullable DataSize maxMessageSize();

  @Nullable Duration connectTimeout();

  @Nullable Duration peerTimeout();

  @Nullable IdleStrategy idleStrategy();

  default void applyTo(
      ServiceBuilder<?> builder, PropertyPrefix prefix, ObjectProvider<SslBundles> bundles) {
    prefix.apply("id", id(), builder::id);
    prefix.apply("secret", secret(), text -> builder.secret(resolved(text)));
    prefix.apply(
        "ssl-bundle",
        sslBundle(),
        name -> builder.tls(bundles.getObject().getBundle(name).createSslContext()));
    prefix.apply("transport", transport(), builder::transport);
    prefix.apply("device", device(), text -> builder.device(Device.parse(text)));
    prefix.apply("land-on", landOn(), text -> builder.landOn(Device.parse(text)));
    prefix.apply(
        "shared-memory-directory",
        sharedMemoryDirectory(),
        text -> builder.sharedMemoryDirectory(Path.of(text)));
    prefix.apply("options", options(), options -> options.forEach(builder::option));
    prefix.apply(
        "max-message-size", maxMessageSize(), size -> builder.maxMessageBytes(size.toBytes()));
    prefix.apply("connect-timeout", connectTimeout(), builder::connectTimeout);
    prefix.apply("peer-timeout", peerTimeout(), builder::peerTimeout);
    prefix.apply("idle-strategy", idleStrategy(), builder::idleStrategy);
  }

  /// Boot leaves a placeholder without a value as it is, which anyone could guess.
  private static String resolved(String secret) {
    if (secret.startsWith("${") && secret.endsWith("}")) {
      throw new IllegalArgumentException("its placeholder has no value");
    }
    return secret;
  }
}
