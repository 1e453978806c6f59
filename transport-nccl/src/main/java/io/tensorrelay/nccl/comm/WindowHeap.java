package io.tensorrelay.nccl.comm;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.nccl.ffi.NcclWindows;
import io.tensorrelay.spi.NativeHandles;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.spi.SymmetricSettings;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/// The `nccl` provider: memory that is registered as a window of the group's communicator.
public final class WindowHeap implements SymmetricHeap {
  private static final long WINDOW_ALIGNMENT = 4096;

  private final NcclWindows windows;
  private final Gpu gpu;

  public WindowHeap(Nccl nccl, Gpu gpu) {
    this.windows = nccl.windows();
    this.gpu = gpu;
  }

  @Override
  public Segment allocate(Team team, SymmetricSettings settings) {
    Window window = new Window(team, settings);
    try {
      var _ = team.agree(window::prepare);
      var _ = team.onCommunicator(_ -> gpu.context().call(window::register));
      boolean real =
          team.agree(() -> String.valueOf(window.real)).stream().allMatch(Boolean::parseBoolean);
      if (settings.queuePairs() > 0) {
        if (!real) {
          throw new IllegalStateException(
              "NCCL gives these ranks no symmetric window, and so no device communicator");
        }
        var _ = team.onCommunicator(_ -> gpu.context().call(window::createDeviceCommunicator));
      }
      return window;
    } catch (RuntimeException e) {
      Thread.ofPlatform().name("tensor-relay-nccl-free").daemon().start(() -> window.free(false));
      throw e;
    }
  }

  private final class Window implements Segment {
    private final Team team;
    private final SymmetricSettings settings;
    private final long[] addresses;
    private @Nullable NcclCommunicator communicator;
    private long own;
    private long handle;
    private boolean real;
    private int blockRanks;
    private MemorySegment deviceCommunicator = MemorySegment.NULL;

    Window(Team team, SymmetricSettings settings) {
      this.team = team;
      this.settings = settings;
      this.addresses = new long[team.size()];
    }

    /// All that can fail on one rank alone, since a failed registration leaves the others waiting.
    String prepare() {
      windows.require(settings.queuePairs() > 0);
      if (!(team.onCommunicator(any -> any) instanceof NcclCommunicator ours)) {
        throw new IllegalArgumentException("the nccl provider needs a group on the nccl back end");
      }
      communicator = ours;
      if (settings.existing() == 0) {
        own = gpu.context().call(() -> windows.allocate(settings.bytes()));
      } else if (settings.existing() % WINDOW_ALIGNMENT != 0) {
        throw new IllegalArgumentException("a window starts at a multiple of " + WINDOW_ALIGNMENT);
      } else {
        gpu.checkRange(settings.existing(), settings.bytes());
        own = settings.existing();
      }
      return "";
    }

    boolean register() {
      return requireNonNull(communicator)
          .withHandle(comm -> {
            handle = windows.register(comm, own, settings.bytes());
            // Without symmetric support, some releases return a record in host memory instead.
            real = handle != 0 && gpu.isDeviceAddress(handle);
            blockRanks = real ? windows.loadStoreRanks(comm) : 0;
            Arrays.setAll(
                addresses,
                rank -> rank == team.rank() ? own : real ? windows.peerAddress(handle, rank) : 0);
          });
    }

    boolean createDeviceCommunicator() {
      NcclCommunicator owner = requireNonNull(communicator);
      MemorySegment made =
          Arena.ofAuto().allocate(NcclWindows.DEVICE_COMMUNICATOR_BYTES, Long.BYTES);
      return owner.withHandle(comm -> {
        windows.createDeviceCommunicator(
            comm,
            made,
            settings.queuePairs(),
            owner.trafficClass(),
            blockRanks < team.size(),
            settings.hybrid());
        deviceCommunicator = made;
      });
    }

    @Override
    public long address(int rank) {
      return addresses[rank];
    }

    @Override
    public int nvlinkRanks() {
      return blockRanks;
    }

    @Override
    public NativeHandles handles() {
      return new NativeHandles(
          requireNonNull(communicator).handle(),
          real ? handle : 0,
          deviceCommunicator.address(),
          -1);
    }

    /// A communicator that has ended took its windows with it.
    @Override
    public void free(boolean together) {
      NcclCommunicator owner = communicator;
      if (owner == null || own == 0) {
        return;
      }
      gpu.whenIdle(() -> {
        var _ =
            owner.withHandle(comm -> {
              if (handle != 0) {
                windows.deregister(comm, handle);
              }
              if (deviceCommunicator.address() != 0) {
                windows.destroyDeviceCommunicator(comm, deviceCommunicator);
              }
            });
        if (settings.existing() == 0) {
          windows.free(own);
        }
      });
    }
  }
}
