package io.tensorrelay.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;

final class Statuses {
  private Statuses() {}

  static void assertEnds(Status status, Publisher<?> call) {
    assertThatThrownBy(Flux.from(call)::blockLast)
        .isInstanceOfSatisfying(
            StatusException.class,
            e -> assertThat(e.status()).as(e.getMessage()).isEqualTo(status));
  }
}
