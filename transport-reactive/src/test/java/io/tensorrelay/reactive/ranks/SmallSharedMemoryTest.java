package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Shared memory that is missing, small or full. The tests that mount one need the right to.
class SmallSharedMemoryTest {
  @TempDir Path folder;
  private boolean mounted;

  @AfterEach
  void unmount() throws Exception {
    if (mounted) {
      assertThat(folder).isEmptyDirectory();
      assertThat(run("umount", "-l", folder.toString())).isTrue();
    }
  }

  @Test
  void withoutAFolderTheRelayFallsBackToTcpAndSaysWhy() {
    try (Pair pair = apart(builder -> builder.sharedMemoryDirectory(folder.resolve("absent")))) {
      Transport transport = Meeting.deliver(pair.a(), pair.b(), 100_000).transport();

      assertThat(transport.name()).isEqualTo("tcp");
      assertThat(transport.reason()).contains("shm did not work", "absent");
    }
  }

  @Test
  void ranksWithSeparateFoldersFindThatOutByTrying() throws IOException {
    List<Path> folders =
        List.of(
            Files.createDirectory(folder.resolve("a")), Files.createDirectory(folder.resolve("b")));

    assertThatThrownBy(() ->
            Pair.world(
                2,
                (builder, rank) ->
                    builder.transport("shm").sharedMemoryDirectory(folders.get(rank))))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll("transport shm cannot link", "the peer's shared memory is not in");
  }

  @Test
  void shmByNameInTooLittleRoomSaysWhatIsNeededAndWhatIsFree() throws Exception {
    mount("16k");
    try (Meeting meeting = new Meeting()) {
      List<CompletableFuture<Relay>> ranks =
          Stream.of(0, 1)
              .map(rank ->
                  meeting.start(
                      meeting.builder(rank, 2).transport("shm").sharedMemoryDirectory(folder)))
              .toList();

      assertThat(ranks)
          .allSatisfy(rank ->
              assertThatThrownBy(rank::join)
                  .cause()
                  .isInstanceOf(NativeFailureException.class)
                  .hasMessageContaining("16384 bytes free, and 32768 are needed"));
    }
  }

  @Test
  void aTensorLargerThanTheFolderIsStagedThroughIt() throws Exception {
    mount("16m");
    try (Pair pair =
        Pair.connect(builder -> builder.transport("shm").sharedMemoryDirectory(folder))) {
      assertThat(Meeting.deliver(pair.a(), pair.b(), 40 << 20).transport().name()).isEqualTo("shm");
    }
  }

  @Test
  void aFolderThatFillsUpAfterConnectingStillCarriesTensors() throws Exception {
    mount("16m");
    try (Pair pair =
        Pair.connect(builder -> builder.transport("shm").sharedMemoryDirectory(folder))) {
      Path filler = folder.resolve("filler");
      Files.write(filler, new byte[(int) folder.toFile().getUsableSpace()]);

      assertThat(Meeting.deliver(pair.a(), pair.b(), 9 << 20).transport().name()).isEqualTo("shm");
      Files.delete(filler);
    }
  }

  @Test
  void offersBeyondWhatALaneCanRevokeArriveInOrder() {
    try (Pair pair = Pair.connect(builder -> builder.transport("shm"))) {
      // Each is parked with its slot, until it is fetched.
      var parked =
          Flux.range(0, 2100)
              .concatMap(n -> Mono.using(() -> Numbered.tensor(pair.a(), n), pair.a()::prepare))
              .collectList()
              .block(Meeting.LIMIT);
      var arrived = pair.b().receive().map(Numbered::take).take(500).collectList().toFuture();

      pair.a().send(Numbered.range(pair.a(), 500)).blockLast(Meeting.LIMIT);

      assertThat(arrived.join()).isEqualTo(IntStream.range(0, 500).boxed().toList());
      parked.forEach(put -> pair.b().reject(put.offer(), "unwanted"));
    }
  }

  @Test
  void transfersGoOnAfterTheRelaysFoldersWereDeleted() throws Exception {
    try (Pair pair =
            Pair.connect(builder -> builder.transport("shm").sharedMemoryDirectory(folder));
        Tensor earlier = Numbered.tensor(pair.a(), 1, 3 << 20, Device.cpu())) {
      assertThat(run("find", folder.toString(), "-mindepth", "1", "-delete")).isTrue();

      var arrived = pair.b().nextTensor(Meeting.LIMIT).map(Numbered::take).toFuture();
      pair.a().put(earlier).block(Meeting.LIMIT);
      assertThat(arrived.join()).isEqualTo(1);
      assertThat(Meeting.deliver(pair.a(), pair.b(), 9 << 20).transport().name()).isEqualTo("shm");
    }
  }

  @Test
  void cachedSlabsYieldToALateRank() throws Exception {
    mount("64m");
    try (Meeting meeting = new Meeting()) {
      IntFunction<RelayBuilder> rank =
          n -> meeting.builder(n, 2).transport("shm").sharedMemoryDirectory(folder);
      Relay early = meeting.connect(rank.apply(0).waitFor());
      Stream.generate(() -> early.allocate(DType.UINT8, Shape.of(2 << 20)))
          .limit(40)
          .toList()
          .forEach(Tensor::close);

      Relay late = meeting.connect(rank.apply(1));
      assertThat(Meeting.deliver(late, early, 100_000).transport().name()).isEqualTo("shm");
    }
  }

  /// Relays that choose as if they were in two processes.
  private static Pair apart(Consumer<RelayBuilder> configure) {
    return Pair.connect(builder -> configure.accept(builder.option(Hello.DIRECT_OPTION, "false")));
  }

  private void mount(String size) throws Exception {
    mounted = run("mount", "-t", "tmpfs", "-o", "size=" + size, "tmpfs", folder.toString());
    assumeTrue(mounted, "this user cannot mount a file system");
  }

  private static boolean run(String... command) throws Exception {
    return new ProcessBuilder(command).start().waitFor() == 0;
  }
}
