package io.tensorrelay.reactive.groups.symmetric;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.shm.SharedDirectory;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.tensor.Region;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.BitSet;
import java.util.Deque;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The `shm` provider, and every provider's host segment: a file of shared memory for each rank.
final class SharedHeap implements SymmetricHeap {
  private static final Logger LOG = Loggers.getLogger(SharedHeap.class);

  private final Path root;
  private final @Nullable Accelerator gpu;

  /// Makes a heap whose memory is pinned for `gpu`, if there is one.
  SharedHeap(Path root, @Nullable Accelerator gpu) {
    this.root = root;
    this.gpu = gpu;
  }

  @Override
  public Files allocate(Team team, SymmetricSettings settings) {
    Files files = new Files(team.rank(), team.size());
    // The names go as soon as all have mapped them, so a killed rank leaves nothing behind.
    Deque<SharedDirectory> directory = new ArrayDeque<>();
    try {
      List<String> handles = team.agree(() -> create(files, directory, settings.bytes()));
      var _ =
          team.agree(() -> {
            files.map(directory.getFirst(), handles, settings.bytes());
            return "";
          });
      return files;
    } catch (RuntimeException e) {
      files.unmap();
      files.free(false);
      throw e;
    } finally {
      directory.forEach(SharedDirectory::close);
    }
  }

  private String create(Files files, Deque<SharedDirectory> directory, long bytes) {
    try {
      directory.add(new SharedDirectory(root));
      Allocation own = directory.getFirst().allocate(bytes, gpu);
      files.take(files.rank, own);
      return own.handle();
    } catch (IOException e) {
      throw new RejectedException("no room for symmetric memory: " + e.getMessage(), true);
    }
  }

  /// Each rank's file, where it could be mapped.
  final class Files implements Segment {
    private final int rank;
    private final @Nullable Allocation[] mapped;
    private final BitSet pinned = new BitSet();

    private Files(int rank, int size) {
      this.rank = rank;
      this.mapped = new Allocation[size];
    }

    private void map(SharedDirectory directory, List<String> handles, long bytes) {
      for (int peer = 0; peer < mapped.length; peer++) {
        try {
          if (peer != rank) {
            take(peer, directory.open(handles.get(peer), bytes, gpu));
          }
        } catch (IOException e) {
          LOG.info("Rank {} cannot map rank {}'s host memory: {}", rank, peer, e.getMessage());
        }
      }
    }

    private void take(int owner, Allocation allocation) {
      mapped[owner] = allocation;
      if (gpu != null) {
        gpu.pin(allocation.region().address(), allocation.region().byteSize());
        pinned.set(owner);
      }
    }

    @Nullable Region region(int owner) {
      Allocation allocation = mapped[owner];
      return allocation == null ? null : allocation.region();
    }

    @Override
    public long address(int owner) {
      Region region = region(owner);
      return region == null ? 0 : region.address();
    }

    @Override
    public void unmap() {
      IntStream.range(0, mapped.length).filter(peer -> peer != rank).forEach(this::release);
    }

    @Override
    public void free(boolean together) {
      release(rank);
    }

    private void release(int owner) {
      Allocation allocation = mapped[owner];
      if (allocation != null) {
        if (pinned.get(owner)) {
          requireNonNull(gpu).unpin(allocation.region().address());
        }
        allocation.free().run();
      }
    }
  }
}
