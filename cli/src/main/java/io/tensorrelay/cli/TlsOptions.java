package io.tensorrelay.cli;

import io.netty.handler.ssl.JdkSslContext;
import io.netty.handler.ssl.SslContextBuilder;
import io.netty.handler.ssl.SslProvider;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLException;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/// This side's certificate, and the TLS context that PEM files make.
final class TlsOptions {
  @Option(
      names = "--tls-cert",
      paramLabel = "PEM",
      description = "This side's certificate, followed by its chain.")
  @Nullable Path certificate;

  @Option(
      names = "--tls-key",
      paramLabel = "PEM",
      description = "Its private key, in PKCS #8 without a password.")
  @Nullable Path key;

  /// A context with this side's certificate that trusts `authorities`, or else what the JDK trusts.
  /// It is null if no file was named.
  @Nullable SSLContext context(@Nullable Path authorities) {
    if ((certificate == null) != (key == null)) {
      throw new BadInputException("--tls-cert and --tls-key go together");
    }
    if (certificate == null && authorities == null) {
      return null;
    }
    // A JDK context serves either side: its engines are given their roles later.
    SslContextBuilder builder = SslContextBuilder.forClient().sslProvider(SslProvider.JDK);
    try {
      if (certificate != null && key != null) {
        builder.keyManager(readable(certificate), readable(key));
      }
      if (authorities != null) {
        builder.trustManager(readable(authorities));
      }
      return ((JdkSslContext) builder.build()).context();
    } catch (IllegalArgumentException | SSLException e) {
      String advice =
          String.valueOf(e.getMessage()).contains("private key")
              ? ". It must be PKCS #8 without a password, as 'openssl pkey' writes it"
              : "";
      throw new BadInputException("cannot set up TLS: " + e.getMessage() + advice);
    }
  }

  private static File readable(Path path) {
    if (!Files.isReadable(path) || Files.isDirectory(path)) {
      throw new BadInputException(path + ": there is no such file, or it cannot be read");
    }
    return path.toFile();
  }
}
