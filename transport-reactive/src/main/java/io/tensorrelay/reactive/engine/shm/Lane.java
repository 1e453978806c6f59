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
