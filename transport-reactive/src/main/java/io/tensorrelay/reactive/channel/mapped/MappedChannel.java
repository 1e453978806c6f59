package io.tensorrelay.reactive.channel.mapped;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.channel.pull.Location;
import io.tensorrelay.reactive.channel.pull.PullChannel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.Writes;
import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.CountedRegion;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/// The channel of `shm` and `cuda-ipc`: the receiver maps each of the sender's slabs once.
///
/// The channel holds every slab that it exported until the peer has unmapped it or let go of the
/// link. So a peer never reads freed memory, however late it is.
///
/// A side ends its socket's output only after unmapping, so the end of input proves that it has let
/// go. Silence does not: a stopped peer's slabs stay allocated, although they are reused.
public final class MappedChannel extends PullChannel implements Writes {
  public static final int HANDLE_BYTES = 1024;

  private final Mapper mapper;
  private final Staging staging;
  private final boolean onGpu;
  private final Device device;
  private final Pool sources;
  private final LongObjectHashMap<Slab> exported = new LongObjectHashMap<>();
  private final LongObjectHashMap<Import> imported = new LongObjectHashMap<>();

  /// Imports that are being opened, are open, or are being closed.
  private int mappings;

  /// What grants are cut from, once there is one.
  private @Nullable Memories granted;

  public MappedChannel(ChannelContext context, Mapper mapper, Staging staging) {
    super(context);
    this.staging = staging;
    this.mapper = mapper;
    this.onGpu = staging.isOnGpu();
    this.device = onGpu ? context.memories().gpu().device() : Device.cpu();
    this.sources = context.memories().pool(device);
  }

  /// Exports staging slots as they are made, so that they still work after someone has removed the
  /// files of shared memory. Returns whether the peer can map them.
  boolean share(Slab slots) {
    boolean mappable = !isStopped() && mapper.canExport(slots);
    if (mappable) {
      var _ = exposeRegion(slots);
    }
    return mappable;
  }

  @Override
  public boolean reaches(Span source) {
    return source.region() instanceof Slab slab
        && (exported.containsKey(slab.id()) || (slab.belongsTo(sources) && mapper.canExport(slab)));
  }

  @Override
  public Staging staging() {
    return staging;
  }

  @Override
  public boolean inlines(Span source) {
    return !onGpu && !reaches(source);
  }

  @Override
  protected long exposeRegion(Region source) {
    Slab slab = (Slab) source;
    if (!exported.containsKey(slab.id())) {
      byte[] handle = mapper.export(slab);
      context.begin(FrameType.EXPORT).i64(slab.id()).i64(slab.byteSize()).blob(handle).end();
      slab.retain();
      exported.put(slab.id(), slab);
    }
    return slab.id();
  }

  @Override
  public void retire(Slab slab) {
    if (exported.containsKey(slab.id())) {
      context.begin(FrameType.UNEXPORT).i64(slab.id()).end();
    }
  }

  @Override
  protected void pull(long key, Location where, Span destination, CopyListener listener) {
    Import source = known(imported.get(key));
    where.check(destination.bytes(), source.bytes);
    source.copy(where, destination, listener);
  }

  @Override
  public void borrow(long key, long offset, long bytes, Borrower borrower) {
    hold(key, offset, bytes, region -> viewOf(region, offset, bytes), borrower);
  }

  @Override
  public Writes writes() {
    return this;
  }

  @Override
  public boolean isOnGpu() {
    return onGpu;
  }

  @Override
  public Pool pool() {
    if (granted == null) {
      granted = context.memories().newPart();
    }
    return granted.pool(device);
  }

  @Override
  public long show(Span memory) {
    Slab slab = (Slab) memory.region();
    // A mapping outlasts its file.
    return exported.containsKey(slab.id()) || mapper.canExport(slab) ? exposeRegion(slab) : NO_KEY;
  }

  @Override
  public void find(long key, long offset, long bytes, Borrower writer) {
    hold(key, offset, bytes, region -> new Span(region, offset, bytes), writer);
  }

  private void hold(
      long key, long offset, long bytes, Function<Region, Span> part, Borrower borrower) {
    Import slab = known(imported.get(key));
    new Location(offset, null, 0).check(bytes, slab.bytes);
    slab.hold(part, borrower);
  }

  @Override
  public void onFrame(FrameType type, FrameReader frame) {
    switch (type) {
      case EXPORT -> open(frame.i64(), frame.i64(), frame.blob(HANDLE_BYTES));
      case UNEXPORT -> known(imported.remove(frame.i64())).close();
      case UNMAPPED -> known(exported.remove(frame.i64())).release();
      default -> super.onFrame(type, frame);
    }
  }

  private void open(long id, long bytes, byte[] handle) {
    ProtocolException.check(
        bytes > 0 && !imported.containsKey(id), "a slab is empty or exported twice");
    Import slab = new Import(id, bytes, handle);
    imported.put(id, slab);
    mappings++;
    context.workers().execute(slab::open);
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    super.stop(cause, orderly);
    imported.values().forEach(Import::close);
    imported.clear();
    if (granted != null) {
      granted.closePools();
    }
  }

  @Override
  public boolean hasLetGo() {
    return mappings == 0;
  }

  @Override
  public void onPeerLetGo() {
    super.onPeerLetGo();
    exported.values().forEach(Slab::release);
    exported.clear();
  }

  @Override
  public void close() {
    staging.close();
  }

  private static <T> T known(@Nullable T slab) {
    if (slab == null) {
      throw new ProtocolException("a frame names an unknown slab");
    }
    return slab;
  }

  /// A peer's slab. It is mapped off the loop, and what is asked of it meanwhile waits.
  private final class Import {
    private final long id;
    private final long bytes;
    private final byte[] handle;
    private final List<Runnable> waiting = new ArrayList<>();
    private @Nullable CountedRegion region;
    private @Nullable Cause failure;

    Import(long id, long bytes, byte[] handle) {
      this.handle = handle;
      this.id = id;
      this.bytes = bytes;
    }

    void open() {
      try {
        Allocation mapping = mapper.open(handle, bytes);
        CountedRegion mapped =
            new CountedRegion(mapping.region(), () -> unmap(mapping), context.workers());
        context.loop().execute(() -> onOpened(mapped, null));
      } catch (RuntimeException | Error e) {
        context
            .loop()
            .execute(() ->
                onOpened(
                    null,
                    arrival ->
                        new NativeFailureException(
                            "could not map the sender's memory: " + e.getMessage(), arrival, e)));
      }
    }

    void copy(Location where, Span destination, CopyListener listener) {
      if (region != null) {
        context
            .memories()
            .copier()
            .copy(destination, where.in(region, destination.bytes()), listener);
      } else {
        whenOpened(() -> copy(where, destination, listener), listener::onCopied);
      }
    }

    void hold(Function<Region, Span> part, Borrower borrower) {
      if (region != null) {
        region.retain();
        borrower.onBorrowed(part.apply(region), region::release);
      } else {
        whenOpened(() -> hold(part, borrower), borrower::onFailed);
      }
    }

    private void whenOpened(Runnable action, Consumer<Cause> onFailure) {
      if (failure != null) {
        // The cause may have passed.
        failure = null;
        context.workers().execute(this::open);
      }
      waiting.add(() -> {
        if (failure != null) {
          onFailure.accept(failure);
        } else {
          action.run();
        }
      });
    }

    void close() {
      if (region != null) {
        region.release();
      } else if (failure != null) {
        onUnmapped();
      } else {
        waiting.add(this::close);
      }
    }

    private void onOpened(@Nullable CountedRegion mapped, @Nullable Cause problem) {
      region = mapped;
      failure = problem;
      List<Runnable> due = List.copyOf(waiting);
      waiting.clear();
      due.forEach(Runnable::run);
    }

    private void unmap(Allocation mapping) {
      try {
        mapping.free().run();
      } finally {
        context.loop().execute(this::onUnmapped);
      }
    }

    private void onUnmapped() {
      mappings--;
      context.begin(FrameType.UNMAPPED).i64(id).end();
    }
  }
}
