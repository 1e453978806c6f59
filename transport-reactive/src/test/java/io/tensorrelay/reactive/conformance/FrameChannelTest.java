package io.tensorrelay.reactive.conformance;

import io.tensorrelay.Transport;
import io.tensorrelay.kit.Conformance;
import io.tensorrelay.kit.Subject;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.function.Supplier;
import org.junit.jupiter.api.Tag;

/// A whole channel in one file, which carries each chunk inside its frame. `META-INF/services`
/// names its provider, and the engine knows nothing else of it.
@Tag("slow")
public class FrameChannelTest extends Conformance {
  private static final int CHUNK_BYTES = 256 << 10;

  FrameChannelTest() {
    super(Subject.onHost("frames"));
  }

  public static final class Provider implements ChannelProvider {
    @Override
    public String name() {
      return "frames";
    }

    @Override
    public boolean suits(Direction direction) {
      return false;
    }

    @Override
    public ChannelTable.Choice open(String transport, ChannelContext context, Trial trial) {
      return new ChannelTable.Choice(
          new Frames(context), new Transport(name(), "it works anywhere"));
    }
  }

  private static final class Frames implements Channel {
    private final ChannelContext context;
    private final Staging staging;
    private final Queue<CopyListener> unanswered = new ArrayDeque<>();

    Frames(ChannelContext context) {
      this.context = context;
      this.staging =
          new Staging(
              context.memories().pool(Device.cpu()), false, context.loop(), context.workers());
    }

    @Override
    public Mover mover() {
      return Mover.SENDER_WRITES;
    }

    @Override
    public boolean reaches(Span source) {
      return !source.isOnGpu() && !source.isScattered();
    }

    @Override
    public Staging staging() {
      return staging;
    }

    @Override
    public long maxChunkBytes(Span source) {
      return CHUNK_BYTES;
    }

    @Override
    public long maxChunkBytesInto(Span destination) {
      return CHUNK_BYTES;
    }

    @Override
    public boolean hasRoom() {
      // A socket takes all that it is given, so the peer's answers are what bounds it.
      return unanswered.size() < 8;
    }

    @Override
    public void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
      header.get().payload(source.segment(), 0, (int) source.bytes()).end();
      unanswered.add(listener);
    }

    @Override
    public void receive(Span destination, FrameReader frame, CopyListener listener) {
      MemorySegment bytes = Arena.ofAuto().allocate(destination.bytes());
      frame.payload(bytes, 0, (int) destination.bytes());
      context.begin(FrameType.TAKEN).end();
      context
          .memories()
          .copier()
          .copy(destination, new Span(new Region(bytes, null), 0, bytes.byteSize()), listener);
    }

    @Override
    public void onFrame(FrameType type, FrameReader frame) {
      ProtocolException.check(
          type == FrameType.TAKEN && !unanswered.isEmpty(), "it names no chunk");
      unanswered.remove().onCopied(null);
    }

    @Override
    public void stop(Cause cause, boolean orderly) {
      while (!unanswered.isEmpty()) {
        unanswered.remove().onCopied(cause);
      }
    }

    @Override
    public void close() {
      staging.close();
    }
  }
}
