package io.tensorrelay.nccl.comm;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.nccl.cuda.CopyBatch;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;

/// Plays both sides of a group in one array, which stands for the memory of both GPUs.
class PackerTest {
  private static final int SEND_BUFFER = 0;
  private static final int RECEIVE_BUFFER = (int) Packer.BUFFER_BYTES;
  private static final int SOURCES = 2 * RECEIVE_BUFFER;

  @Test
  void manySmallOperationsBecomeOne() {
    assertThat(move(4096, 1, 100_000, 17, 65_536)).isEqualTo(2);
  }

  @Test
  void aFewArePostedAsTheyAre() {
    assertThat(move(4096, 100_000, 4096)).isEqualTo(3);
  }

  @Test
  void bothSidesPackAlikeWhenTheBufferOrTheBatchIsFull() {
    Random random = new Random(1);
    for (int largest : new int[] {10, 5000, 70_000}) {
      assertThat(move(random.ints(100, 1, largest).toArray())).isBetween(2, 90);
    }
  }

  /// Checks that every byte arrives, and returns how many operations that took.
  private static int move(int... sizes) {
    int total = Arrays.stream(sizes).sum();
    byte[] memory = new byte[SOURCES + 2 * total];
    new Random(total).nextBytes(memory);
    Group sends = new Group();
    Group receives = new Group();
    int at = SOURCES;
    for (int size : sizes) {
      sends.add(true, at, size);
      // What goes the other way must make no difference.
      sends.add(false, 1, 1);
      receives.add(false, at + total, size);
      at += size;
    }

    Group sent = new Group();
    Group received = new Group();
    List<Runnable> unpacking = new ArrayList<>();
    Packer.pack(sends, true, SEND_BUFFER, (to, from, bytes) -> copy(memory, to, from, bytes), sent);
    Packer.pack(
        receives,
        false,
        RECEIVE_BUFFER,
        (to, from, bytes) -> unpacking.add(() -> copy(memory, to, from, bytes)),
        received);
    assertThat(received.size()).isEqualTo(sent.size());
    assertThat(unpacking.size()).isLessThanOrEqualTo(CopyBatch.CAPACITY);
    for (int i = 0; i < sent.size(); i++) {
      assertThat(received.bytes(i))
          .isEqualTo(sent.bytes(i))
          .isLessThanOrEqualTo(Packer.BUFFER_BYTES);
      copy(memory, received.address(i), sent.address(i), sent.bytes(i));
    }
    unpacking.forEach(Runnable::run);

    assertThat(Arrays.mismatch(memory, SOURCES, at, memory, at, at + total)).isEqualTo(-1);
    return sent.size();
  }

  private static void copy(byte[] memory, long to, long from, long bytes) {
    System.arraycopy(memory, (int) from, memory, (int) to, (int) bytes);
  }
}
