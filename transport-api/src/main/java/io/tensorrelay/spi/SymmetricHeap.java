package io.tensorrelay.spi;

import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// Allocates memory on every rank at once, and maps the others' where it can. Thread-safe.
public interface SymmetricHeap {

  /// Blocks until every rank has called it. If it throws, it has freed what it could.
  Segment allocate(Team team, SymmetricSettings settings);

  /// The ranks that allocate together.
  interface Team {
    int rank();

    int size();

    /// Runs `step` on every rank, and returns their results in rank order. If one throws, it throws
    /// on all, so a collective call that follows is made by all ranks or by none.
    List<String> agree(Supplier<String> step);

    /// Runs `task` on the thread that posts, with the group's communicator idle.
    <T> T onCommunicator(Function<Communicator, T> task);
  }

  /// One allocation on all ranks.
  interface Segment {
    /// Where this process reaches a rank's memory, or 0 if it cannot.
    long address(int rank);

    /// The library's own count of consecutive ranks that share memory, or 0 if it has none.
    default int nvlinkRanks() {
      return 0;
    }

    default NativeHandles handles() {
      return NativeHandles.NONE;
    }

    /// The library's own barrier, if it has one: on a stream, or else until all have come. Blocks.
    default void barrier(@Nullable Long stream) {}

    /// Lets go of the other ranks' memory. May block.
    default void unmap() {}

    /// Frees this rank's memory, once no other maps it. May block.
    ///
    /// @param together whether every rank is making this call, as a collective free needs
    void free(boolean together);
  }
}
