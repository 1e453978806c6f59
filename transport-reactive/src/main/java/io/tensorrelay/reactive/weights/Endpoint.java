package io.tensorrelay.reactive.weights;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.reactive.engine.loop.Timer;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.ConnectException;
import java.net.HttpRetryException;
import java.net.HttpURLConnection;
import java.net.MalformedURLException;
import java.net.NoRouteToHostException;
import java.net.SocketTimeoutException;
import java.net.URI;
import java.net.URL;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// HTTP to one server. Each request has its own connection, since a server may close an idle one
/// just as a POST, which cannot be repeated, is written to it.
///
/// `HttpClient` can do neither that, nor reach a host with an underscore in its name.
///
/// @param threads virtual ones, whose sockets an interrupt closes
record Endpoint(
    ExecutorService threads, URI base, Function<Call, @Nullable String> keys, Duration timeout) {
  private static final int CONNECT_LIMIT_MS = 10_000;
  private static final int MAX_REPLY_BYTES = 16 << 20;

  static URI resolve(URI base, Call call) {
    return URI.create(base + call.path());
  }

  static URL url(URI uri) {
    try {
      return uri.toURL();
    } catch (MalformedURLException e) {
      throw new IllegalArgumentException("'" + uri + "' is not a URL: " + e.getMessage(), e);
    }
  }

  /// Emits any reply, or fails with an [IOException] that says why none came.
  Mono<Reply> send(Call call) {
    return Mono.<Reply>create(sink -> threads.execute(() -> answer(call, sink)))
        .timeout(timeout)
        .onErrorMap(error -> new IOException(describe(error), error));
  }

  private void answer(Call call, MonoSink<Reply> sink) {
    AtomicBoolean cancelled = new AtomicBoolean();
    sink.onCancel(() -> cancelled.set(true));
    try {
      sink.success(exchange(call));
    } catch (IOException | RuntimeException | Error e) {
      if (!cancelled.get()) {
        sink.error(e);
      }
    }
  }

  private Reply exchange(Call call) throws IOException {
    HttpURLConnection http = (HttpURLConnection) url(resolve(base, call)).openConnection();
    try {
      http.setRequestMethod(call.method());
      http.setConnectTimeout(CONNECT_LIMIT_MS);
      http.setInstanceFollowRedirects(false);
      http.setRequestProperty("Connection", "close");
      String apiKey = keys.apply(call);
      if (apiKey != null) {
        http.setRequestProperty("Authorization", "Bearer " + apiKey);
      }
      if (!call.body().isEmpty()) {
        write(http, call.body().getBytes(UTF_8));
      }
      return read(http);
    } catch (HttpRetryException unauthorised) {
      return Reply.of(unauthorised.responseCode(), "");
    } finally {
      http.disconnect();
    }
  }

  private static void write(HttpURLConnection http, byte[] body) throws IOException {
    http.setRequestProperty("Content-Type", "application/json");
    http.setDoOutput(true);
    // Without it, the JDK sends a POST again if no reply comes.
    http.setFixedLengthStreamingMode(body.length);
    try (OutputStream out = http.getOutputStream()) {
      out.write(body);
    }
  }

  /// Leaves the stream to `disconnect`. Closing it would keep the connection for the next request.
  private static Reply read(HttpURLConnection http) throws IOException {
    int status = http.getResponseCode();
    InputStream in = status < 400 ? http.getInputStream() : http.getErrorStream();
    byte[] body = in == null ? new byte[0] : in.readNBytes(MAX_REPLY_BYTES + 1);
    if (body.length > MAX_REPLY_BYTES) {
      throw new IOException("its reply is too long");
    }
    if (body.length < http.getContentLengthLong()) {
      throw new IOException("its reply was cut off");
    }
    return Reply.of(status, new String(body, UTF_8));
  }

  private String describe(Throwable error) {
    return switch (error) {
      case UnknownHostException _ -> "its host name is unknown";
      case TimeoutException _ -> "no reply within " + Timer.describe(Timer.nanos(timeout));
      case ConnectException _, NoRouteToHostException _, SocketTimeoutException _ ->
          "could not connect";
      default ->
          "the connection failed (" + requireNonNullElse(error.getMessage(), "no reason") + ")";
    };
  }

  @Override
  public String toString() {
    return base.toString();
  }
}
