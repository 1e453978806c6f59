package io.tensorrelay.reactive.channel.paired;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class PairedChannelTest {
  @Test
  void aLeaderCannotQueueChunksWithoutEnd() {
    // Announcing touches nothing but the queue.
    PairedChannel channel = new PairedChannel(null, null, Peer.Role.FOLLOWER, null, null, 1);
    Span oneByte = new Span(new Region(Arena.ofAuto().allocate(1), null), 0, 1);
    Runnable announce = () -> channel.receive(oneByte, null, null);
    IntStream.range(0, 1 << 16).forEach(_ -> announce.run());
    assertThatThrownBy(announce::run)
        .isInstanceOf(ProtocolException.class)
        .hasMessageContaining("beyond its window");
  }
}
