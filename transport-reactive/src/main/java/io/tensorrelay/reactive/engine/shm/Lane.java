package io.tensorrelay.reactive.engine.shm;

import io.tensorrelay.reactive.engine.wire.Limits;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.util.function.BooleanSupplier;

/// The shared memory of one direction of a link: a byte ring, its flags, and the revocation table.
///
/// The sender makes it and the receiver maps it. Each word that they exchange has its own pair of
/// cache lines.
///
/// A lane has 528,384 bytes, or 86,016 with the feature `small-lanes`. All words are i64, at these
/// offsets:
///
/// - 0: the writer's salt.
/// - 128: the bytes written, in all.
/// - 256: the bytes read, which the reader publishes at least every 64 KiB.
/// - 384 and 512: 1 while the reader is parked, and 1 while the writer is parked for room. Both
///   sides write these.
/// - 640: 1 once the writer has revoked every offer, which it does before BYE.
/// - 768: 1 once the link is down and the writer holds none of the reader's memory.
/// - 4096: the ring, of 256 KiB or 64 KiB. Byte `n` of the frames is at `n` modulo its size.
/// - After the ring: for each of the 32,768 or 2,048 slots, the highest id that the writer has
///   revoked.
///
/// A side that parks sets its word, fences, and looks again. A side that publishes a position
/// fences, and if the other's word is set, clears it and writes a byte to the socket. After copying
/// from attachment 1, a receiver drops the tensor if the word at 640 is set or its slot's word is
/// at least its id. A sender that cancels writes that word, and fences, before the source can
/// change. After a link is lost, the lender still reads RETURN and the answers to its loans. What
/// else was lent stays so until the borrower has set its word at 768, or has lost the POSIX lock
/// that each side holds on its lane's file.
public final class Lane {
  /// How much a lane holds.
  public enum Size {
    FULL(256 << 10, Limits.SLOTS),
    /// Enough for the offers of a fast stream, and little enough for a mesh in a container.
    SMALL(64 << 10, 2048);

    private final int ringBytes;
    private final int slots;

    Size(int ringBytes, int slots) {
      this.ringBytes = ringBytes;
      this.slots = slots;
    }

    public long bytes() {
      return RING + ringBytes + (long) slots * Long.BYTES;
    }
  }

  static final long WRITTEN = 128;
  static final long READ = 256;
  static final long READER_PARKED = 384;
  static final long WRITER_PARKED = 512;

  private static final long TOKEN = 0;
  private static final long ALL_REVOKED = 640;
  private static final long LET_GO = 768;
  private static final long RING = 4096;
  private static final VarHandle WORD = ValueLayout.JAVA_LONG.varHandle().withInvokeExactBehavior();

  private final MemorySegment memory;
  private final int ringBytes;
  private final int slots;
  private final Runnable free;
  private final BooleanSupplier writerIsGone;
  private boolean closed;

  /// A lane in zeroed memory, which `free` gives back.
  public Lane(MemorySegment memory, Size size, Runnable free, BooleanSupplier writerIsGone) {
    this.ringBytes = size.ringBytes;
    this.slots = size.slots;
    this.writerIsGone = writerIsGone;
    this.memory = memory;
    this.free = free;
  }

  /// A lane between relays in this process.
  public static Lane inProcess() {
    return new Lane(
        Arena.ofAuto().allocate(Size.FULL.bytes(), 128), Size.FULL, () -> {}, () -> true);
  }

  /// A value by which the peer can tell that it mapped the right memory.
  public long token() {
    return get(TOKEN);
  }

  public void setToken(long token) {
    setFenced(TOKEN, token);
  }

  /// Whether it has a word for this offer. No other may be read before it is accepted.
  public boolean canRevoke(long id) {
    return Limits.slotOf(id) < slots;
  }

  /// Takes back an offer, from any thread. Once this returns, the source may change.
  public synchronized void revoke(long id) {
    // Ids rise, and a late caller must not undo the revocation of its slot's next user.
    if (!closed && canRevoke(id) && get(slot(id)) < id) {
      setFenced(slot(id), id);
    }
  }

  /// Takes back every offer.
  public synchronized void revokeAll() {
    if (!closed) {
      setFenced(ALL_REVOKED, 1);
    }
  }

  /// Whether bytes read from an offer's source before this call may be wrong.
  public boolean isRevoked(long id) {
    VarHandle.acquireFence();
    return get(slot(id)) >= id || get(ALL_REVOKED) != 0;
  }

  /// Says that this side has let go of all the peer's memory, for good.
  public void markLetGo() {
    setFenced(LET_GO, 1);
  }

  /// Whether a writer whose connection has ended holds nothing. Something between the two may have
  /// ended it. May block.
  public boolean hasWriterLetGo() {
    return get(LET_GO) != 0 || writerIsGone.getAsBoolean();
  }

  public synchronized void close() {
    if (!closed) {
      closed = true;
      free.run();
    }
  }

  ByteBuffer ring() {
    return memory.asSlice(RING, ringBytes).asByteBuffer();
  }

  long get(long word) {
    return (long) WORD.getVolatile(memory, word);
  }

  void set(long word, long value) {
    WORD.setRelease(memory, word, value);
  }

  /// A store that no later load or store can pass.
  void setFenced(long word, long value) {
    set(word, value);
    VarHandle.fullFence();
  }

  private long slot(long id) {
    return RING + ringBytes + (long) Limits.slotOf(id) * Long.BYTES;
  }
}
