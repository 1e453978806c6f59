package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.tensor.Span;
import java.util.BitSet;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// Cuts one put into chunks, and commits it when all have been read. For the loop.
final class Chunks implements CopyListener {
  /// The put.
  interface Owner {
    boolean isAbandoned();

    void onChunkFailed(Cause failure);

    /// A channel has let go of a chunk.
    void onChunkDone();

    void onThrown(Throwable thrown);
  }

  /// What an ACCEPT says.
  ///
  /// @param limit the largest chunk
  /// @param toGpu the tensors that land on a GPU, or null if that makes no difference
  record Terms(long limit, @Nullable BitSet toGpu) {
    Direction directionOf(LeasedTensors tensors, int part) {
      return toGpu == null
          ? Direction.usualFrom(tensors.device(part))
          : Direction.of(tensors.span(part).isOnGpu(), toGpu.get(part));
    }
  }

  private final long id;
  private final LeasedTensors tensors;
  private final Terms terms;
  private final FrameWriter out;
  private final Owner owner;
  private final @Nullable Chunks earlier;
  private int part;
  private long offset;

  /// Those that a channel or the copier has not let go of.
  private int moving;

  private boolean committed;
  private boolean givenUp;

  /// @param earlier the put's early chunks, if those were given up
  Chunks(
      long id,
      LeasedTensors tensors,
      Terms terms,
      FrameWriter out,
      Owner owner,
      @Nullable Chunks earlier) {
    this.earlier = earlier;
    this.id = id;
    this.tensors = tensors;
    this.terms = terms;
    this.out = out;
    this.owner = owner;
    skipSentParts();
  }

  boolean hasMore() {
    return part < tensors.count();
  }

  boolean isNextScattered() {
    return tensors.span(part).isScattered();
  }

  boolean hasLetGo() {
    return moving == 0 && (earlier == null || earlier.hasLetGo());
  }

  boolean isCommitted() {
    return committed;
  }

  /// COMMIT says that the source was read to its end before anyone could have changed it.
  void commitIfRead() {
    if (!committed && moving == 0 && !hasMore() && !owner.isAbandoned()) {
      committed = true;
      out.begin(FrameType.COMMIT, id).end();
    }
  }

  /// Ends early chunks that the receiver is skipping. COMMIT then says only that no more follow.
  void giveUp() {
    givenUp = true;
    if (!committed && !owner.isAbandoned()) {
      committed = true;
      out.begin(FrameType.COMMIT, id).end();
    }
  }

  /// Returns false if the channel has no room.
  boolean startNext(ChannelTable channels, Copier copier) {
    Span whole = tensors.span(part);
    Channel channel = channels.of(terms.directionOf(tensors, part));
    boolean inPlace = channel.reaches(whole);
    try {
      if (!channel.hasRoom() || (!inPlace && !channel.staging().hasRoom())) {
        return false;
      }
    } catch (NativeFailureException noSlots) {
      owner.onChunkFailed(_ -> new RejectedException(String.valueOf(noSlots.getMessage()), true));
      return true;
    }
    int index = part;
    long start = offset;
    Span rest = whole.slice(start, whole.bytes() - start);
    long limit =
        Math.min(
            terms.limit(), inPlace ? channel.maxChunkBytes(rest) : channel.staging().slotBytes());
    Span source = rest.slice(0, Math.min(limit, rest.bytes()));
    Supplier<FrameWriter> header =
        () -> out.begin(FrameType.CHUNK, id).i32(index).i64(start).i64(source.bytes());
    offset += source.bytes();
    skipSentParts();
    moving++;
    if (inPlace) {
      send(channel, source, header, this);
    } else {
      stage(channel, copier, source, header);
    }
    return true;
  }

  private void stage(Channel channel, Copier copier, Span source, Supplier<FrameWriter> header) {
    Span slot = channel.staging().take(source.bytes());
    CopyListener sent = channel.staging().giveAfter(slot, this);
    copier.copy(
        slot,
        source,
        CopyListener.before(
            sent,
            failure -> {
              if (failure != null || isAbandoned()) {
                sent.onCopied(failure);
              } else {
                send(channel, slot, header, sent);
              }
            }));
  }

  private static void send(
      Channel channel, Span source, Supplier<FrameWriter> header, CopyListener listener) {
    try {
      channel.send(source, header, listener);
    } catch (NativeFailureException | IllegalStateException e) {
      listener.onCopied(arrival ->
          new NativeFailureException(
              "could not send from the source: " + e.getMessage(), arrival, e));
    }
  }

  private void skipSentParts() {
    while (hasMore() && offset == tensors.span(part).bytes()) {
      part++;
      offset = 0;
    }
  }

  @Override
  public boolean isAbandoned() {
    return givenUp || owner.isAbandoned();
  }

  @Override
  public void onCopied(@Nullable Cause failure) {
    moving--;
    if (failure != null) {
      owner.onChunkFailed(failure);
    }
    commitIfRead();
    owner.onChunkDone();
  }

  @Override
  public void onThrown(Throwable thrown) {
    owner.onThrown(thrown);
  }
}
