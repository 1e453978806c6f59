package io.tensorrelay.spring;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.service.TensorClient;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/// A real Boot application in this JVM, on free loopback ports.
record App(ConfigurableApplicationContext context) implements AutoCloseable {
  static final String ANY_PORT = "tensorrelay.server.listen-on=127.0.0.1:0";

  @EnableAutoConfiguration
  static class Defaults {}

  static App start(Class<?> beans, String... properties) {
    return start(List.of(beans), properties);
  }

  static App start(List<Class<?>> beans, String... properties) {
    return new App(builder(beans, properties).web(WebApplicationType.NONE).run());
  }

  static App startWeb(Class<?> beans, String... properties) {
    return new App(builder(List.of(beans), properties).web(WebApplicationType.REACTIVE).run());
  }

  private static SpringApplicationBuilder builder(List<Class<?>> beans, String... properties) {
    return new SpringApplicationBuilder(Defaults.class)
        .sources(beans.toArray(Class<?>[]::new))
        .registerShutdownHook(false)
        .properties(
            "spring.main.banner-mode=off",
            "logging.level.root=off",
            "server.address=127.0.0.1",
            "server.port=0",
            "management.endpoint.health.show-details=always",
            "management.health.diskspace.enabled=false")
        .properties(properties);
  }

  <T> T bean(Class<T> type) {
    return context.getBean(type);
  }

  String address() {
    return "127.0.0.1:" + bean(ManagedServer.class).address().getPort();
  }

  TensorClient newClient() {
    return TensorClient.to(address());
  }

  HttpResponse<String> get(String path, String... headers) {
    String port = context.getEnvironment().getProperty("local.server.port");
    assertThat(port).as("the web server's port").isNotNull();
    HttpRequest.Builder request =
        HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path));
    try (HttpClient http = HttpClient.newHttpClient()) {
      return http.send(
          (headers.length == 0 ? request : request.headers(headers)).build(),
          HttpResponse.BodyHandlers.ofString());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } catch (InterruptedException e) {
      throw new AssertionError(e);
    }
  }

  @Override
  public void close() {
    context.close();
  }
}
