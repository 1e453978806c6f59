package io.tensorrelay.reactive.weights;

import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.reactive.loop.Timer;
import java.io.IOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpConnectTimeoutException;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandler;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.channels.UnresolvedAddressException;
import java.time.Duration;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// HTTP to one server.
record Endpoint(HttpClient client, URI base, @Nullable String apiKey, Duration timeout) {
  private static final Duration CONNECT_LIMIT = Duration.ofSeconds(10);
  private static final long MAX_REPLY_BYTES = 16 << 20;

  static HttpClient newClient() {
    // An offer to upgrade to HTTP/2 makes some Python servers drop the body.
    return HttpClient.newBuilder()
        .version(HttpClient.Version.HTTP_1_1)
        .connectTimeout(CONNECT_LIMIT)
        .build();
  }

  static URI resolve(URI base, Call call) {
    return URI.create(base + call.path());
  }

  /// Emits any reply, or fails with an [IOException] that says why none came.
  Mono<Reply> send(Call call) {
    HttpRequest.Builder request = HttpRequest.newBuilder(resolve(base, call));
    if (call.body().isEmpty()) {
      request.method(call.method(), BodyPublishers.noBody());
    } else {
      request.method(call.method(), BodyPublishers.ofString(call.body()));
      request.header("Content-Type", "application/json");
    }
    if (apiKey != null) {
      request.header("Authorization", "Bearer " + apiKey);
    }
    BodyHandler<String> text = BodyHandlers.limiting(BodyHandlers.ofString(), MAX_REPLY_BYTES);
    // Unlike fromFuture, this logs no failure that comes after a cancel.
    return Mono.<HttpResponse<String>>create(
            sink -> {
              var _ =
                  client
                      .sendAsync(request.build(), text)
                      .whenComplete((response, error) -> {
                        if (error == null) {
                          sink.success(response);
                        } else {
                          sink.error(requireNonNullElse(error.getCause(), error));
                        }
                      });
            })
        .timeout(timeout)
        .onErrorMap(error -> new IOException(describe(error), error))
        .map(response -> Reply.of(response.statusCode(), response.body()));
  }

  private String describe(Throwable error) {
    for (Throwable cause = error; cause != null; cause = cause.getCause()) {
      if (cause instanceof UnresolvedAddressException) {
        return "its host name is unknown";
      }
    }
    return switch (error) {
      case TimeoutException _ -> "no reply within " + Timer.describe(Timer.nanos(timeout));
      case ConnectException _, HttpConnectTimeoutException _ -> "could not connect";
      default ->
          "the connection failed (" + requireNonNullElse(error.getMessage(), "no reason") + ")";
    };
  }

  @Override
  public String toString() {
    return base.toString();
  }
}
