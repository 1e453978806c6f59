package io.tensorrelay.reactive.channel.tagged;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.memory.Block;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.spi.Network;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/// The channel on a network that finishes nothing unless it is told to.
class TaggedChannelTest {
  private static final long SECOND_NS = 1_000_000_000;
  private static final long HANDLE = 7;

  private long nowNs;
  private final List<String> events = new ArrayList<>();
  private final Queue<Runnable> tasks = new ArrayDeque<>();
  private final Workers workers = new Workers(tasks::add);
  private final Loop loop = new Loop(() -> nowNs, () -> {}, Long.MAX_VALUE);
  private final Memories memories = new Memories(Allocator.privateHost(null), null, 0, workers);
  private final Block block = memories.pool(Device.cpu()).take(1000);
  private final FrameWriter out = new FrameWriter();
  private final Manual network = new Manual();
  private final Registrations registrations = new Registrations(network, workers);

  private final class Manual implements Network, NetworkChannel, CopyListener {
    final Queue<Runnable> moves = new ArrayDeque<>();
    boolean broken;

    @Override
    public boolean reachesGpu() {
      return false;
    }

    @Override
    public long register(Region slab) {
      events.add("registered");
      return HANDLE;
    }

    @Override
    public void unregister(Region slab, long handle) {
      events.add("unregistered " + handle + (slab.segment().scope().isAlive() ? "" : " too late"));
    }

    @Override
    public NetworkChannel newChannel() {
      return this;
    }

    @Override
    public byte[] address() {
      throw new UnsupportedOperationException();
    }

    @Override
    public void connect(byte[] peerAddress) {
      throw new UnsupportedOperationException();
    }

    @Override
    public Path path() {
      throw new UnsupportedOperationException();
    }

    @Override
    public void send(long tag, Span source, long registration, Runnable onDone) {
      events.add("sent with " + registration);
      moves.add(onDone);
    }

    @Override
    public void receive(long tag, Span destination, long registration, Runnable onDone) {
      throw new UnsupportedOperationException();
    }

    @Override
    public int poll() {
      if (broken) {
        throw new NativeFailureException("the cable is cut");
      }
      return 0;
    }

    @Override
    public void close() {
      events.add("closed");
    }

    @Override
    public boolean isAbandoned() {
      return false;
    }

    @Override
    public void onCopied(Cause failure) {
      events.add(failure == null ? "done" : "given back");
    }

    @Override
    public void onThrown(Throwable thrown) {
      throw new AssertionError(thrown);
    }
  }

  private TaggedChannel sending(boolean outlivesClose) {
    ChannelContext context = new ChannelContext(loop, workers, memories, out, 0);
    TaggedChannel channel =
        new TaggedChannel(context, network, registrations, false, outlivesClose, 60 * SECOND_NS);
    channel.send(block.span(), () -> out.begin(FrameType.CHUNK), network);
    return channel;
  }

  private void pass(long nanos) {
    nowNs += nanos;
    while (!tasks.isEmpty()) {
      tasks.remove().run();
    }
    loop.turn();
  }

  @Test
  void aSlabIsRegisteredOnceForAllLinksAndUnregisteredBeforeItIsFreed() {
    for (int link = 0; link < 3; link++) {
      var _ = sending(false);
      pass(0);
    }
    block.run();
    memories.closePools();
    pass(0);

    assertThat(events)
        .containsExactly(
            "sent with 0", "registered", "sent with 7", "sent with 7", "unregistered 7");
    assertThat(block.span().region().segment().scope().isAlive()).isFalse();
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void memoryIsHeldUntilNothingCanTouchIt(boolean outlivesClose) {
    TaggedChannel channel = sending(outlivesClose);
    channel.stop(Cause.closed("stopped"), false);
    assertThat(events).doesNotContain("given back");
    assertThat(channel.hasLetGo()).isFalse();

    pass(0);
    assertThat(channel.hasLetGo()).isTrue();
    assertThat(events.contains("given back")).isEqualTo(!outlivesClose);

    channel.onPeerLetGo();
    assertThat(events).endsWith("closed", "given back").containsOnlyOnce("given back");
  }

  @Test
  void itIsPolledUntilThePeerHasFinishedTooAndFailsIfThatNeverHappens() {
    TaggedChannel channel = sending(false);
    network.moves.remove().run();
    channel.poll();
    assertThat(events).contains("done");
    assertThat(channel.isBusy()).isTrue();

    pass(61 * SECOND_NS);

    assertThatThrownBy(channel::poll).hasMessageContaining("no chunk has moved");
  }

  @Test
  void aBrokenNetworkFailsTheLinkOnceTheSocketHasHadTimeToSayWhy() {
    TaggedChannel channel = sending(false);
    network.broken = true;
    assertThat(channel.poll()).isZero();

    pass(2 * SECOND_NS);

    assertThatThrownBy(channel::poll).hasMessage("the cable is cut");
    assertThat(events).doesNotContain("done", "given back");
  }
}
