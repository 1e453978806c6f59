package io.tensorrelay.reactive.engine.link;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.support.Proxy;
import io.tensorrelay.reactive.testing.TestRelays;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import reactor.core.Disposable;
import reactor.test.StepVerifier;

/// What the conformance kit leaves out: the host's views, and a connection that is cut.
class LendingTest {
  private static Tensor lend(Relay lender, Tensor tensor, Relay borrower) {
    CompletableFuture<Tensor> view =
        borrower.from(lender.rank()).borrow().take(1).single().toFuture();
    lender.to(borrower.rank()).lend(tensor).block(Meeting.LIMIT);
    return view.join();
  }

  @Test
  void aHostViewIsReadOnlyCanBeSentOnAndShowsNothingOnceClosed() {
    try (Pair pair = Pair.connect(builder -> builder.transport("shm"));
        Tensor tensor = Numbered.tensor(pair.a(), 7)) {
      Tensor view = lend(pair.a(), tensor, pair.b());
      MemorySegment segment = view.segment();
      assertThat(segment.isReadOnly()).isTrue();
      assertThatThrownBy(() -> view.copyFrom(new byte[64])).hasMessageContaining("read-only");
      var returned = pair.a().receive().take(1).map(Numbered::take).single().toFuture();
      pair.b().put(view).block(Meeting.LIMIT);
      assertThat(returned.join()).isEqualTo(7);

      view.close();

      tensor.released().block(Meeting.LIMIT);
      assertThatThrownBy(() -> segment.get(JAVA_BYTE, 0)).isInstanceOf(IllegalStateException.class);
    }
  }

  enum Besides {
    NOTHING,
    THE_BORROWER_CLOSES,
    THE_FOLDERS_WERE_DELETED
  }

  @ParameterizedTest
  @EnumSource
  void aConnectionThatIsCutProvesNothingOfTheBorrower(Besides besides, @TempDir Path folder)
      throws IOException {
    try (Logs _ = new Logs();
        Meeting meeting = new Meeting()) {
      Relay lender =
          meeting.connect(
              meeting.builder(0, 2).transport("shm").sharedMemoryDirectory(folder).waitFor());
      try (Proxy proxy = meeting.divert(0);
          Tensor tensor = Numbered.tensor(lender, 7);
          Tensor other = Numbered.tensor(lender, 8)) {
        Relay borrower =
            meeting.connect(
                meeting.builder(1, 2).transport("shm").sharedMemoryDirectory(folder).waitFor(0));
        Meeting.deliver(lender, borrower, 64);
        Tensor view = lend(lender, tensor, borrower);
        Tensor otherView = lend(lender, other, borrower);
        if (besides == Besides.THE_FOLDERS_WERE_DELETED) {
          try (Stream<Path> files = Files.walk(folder)) {
            files.skip(1).toList().reversed().forEach(file -> file.toFile().delete());
          }
        }

        StepVerifier.create(lender.receive(1))
            .then(() -> {
              var _ = Pair.stats(lender);
              proxy.hangUpAll();
            })
            .expectError(PeerLostException.class)
            .verify(Meeting.LIMIT);

        if (besides == Besides.THE_BORROWER_CLOSES) {
          borrower.close();
        }

        assertThat(Numbered.take(otherView)).isEqualTo(8);
        other.released().block(Meeting.LIMIT);
        StepVerifier.create(tensor.released()).expectTimeout(Duration.ofMillis(300)).verify();
        assertThat(Numbered.take(view)).isEqualTo(7);
        tensor.released().block(Meeting.LIMIT);
      }
    }
  }

  @Test
  void aCancelThatComesTooLateLeavesTheLoanStanding() {
    try (TestRelays relays = TestRelays.pair();
        Tensor tensor = Numbered.tensor(relays.rank(0), 7)) {
      var view = relays.rank(1).borrow().take(1).single().toFuture();
      relays.pause(1);
      Disposable lending = relays.rank(0).lend(tensor).subscribe();
      relays.pause(0);
      relays.resume(1);

      lending.dispose();

      assertThatThrownBy(() -> tensor.copyFrom(new byte[64])).hasMessageContaining("released()");
      relays.resume(0);
      assertThat(relays.rank(0).snapshot().block().entries())
          .extracting(RelaySnapshot.Entry::waitingFor)
          .containsExactly("it is lent, and the receiver has not closed it");
      assertThat(Numbered.take(view.join())).isEqualTo(7);
      tensor.copyFrom(new byte[64]);
    }
  }

  @Test
  void aRepeatedKeyLendsOnce() {
    try (TestRelays relays = TestRelays.pair();
        Tensor tensor = Numbered.tensor(relays.rank(0), 7)) {
      var views = relays.rank(1).borrow().take(1).single().toFuture();
      var lending = relays.rank(0).lend(tensor, TransferOptions.keyed("once"));

      assertThat(lending.repeat(1).map(Completion::duplicate).collectList().block())
          .containsExactly(false, true);

      assertThat(Numbered.take(views.join())).isEqualTo(7);
      assertThat(tensor.released().toFuture()).isCompleted();
    }
  }

  @Test
  void aLostViewGoesBack() {
    try (Logs _ = new Logs();
        Pair pair = Pair.connect(builder -> builder.transport("shm"));
        Tensor tensor = Numbered.tensor(pair.a(), 7)) {
      assertThat(lend(pair.a(), tensor, pair.b()).segment().byteSize()).isEqualTo(64);

      CompletableFuture<Void> released = tensor.released().toFuture();
      Pair.await(
          () -> {
            System.gc();
            return released.isDone();
          },
          () -> "lent");
    }
  }
}
