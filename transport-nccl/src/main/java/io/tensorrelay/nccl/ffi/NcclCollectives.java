package io.tensorrelay.nccl.ffi;

import io.tensorrelay.spi.Call;
import java.lang.foreign.MemorySegment;

/// NCCL's collectives and splits. Sizes are in bytes, and what is only moved goes as `uint8`.
public final class NcclCollectives {
  private static final int UINT8 = 1;

  private final Nccl nccl;
  private final Library library;
  private final MemorySegment ncclBroadcast;
  private final MemorySegment ncclReduce;
  private final MemorySegment ncclAllReduce;
  private final MemorySegment ncclAllGather;
  private final MemorySegment ncclReduceScatter;
  private final MemorySegment ncclAlltoAll;

  NcclCollectives(Nccl nccl, Library library) {
    this.nccl = nccl;
    this.library = library;
    ncclBroadcast = library.function("ncclBroadcast");
    ncclReduce = library.function("ncclReduce");
    ncclAllReduce = library.function("ncclAllReduce");
    ncclAllGather = library.function("ncclAllGather");
    ncclReduceScatter = library.function("ncclReduceScatter");
    ncclAlltoAll = library.symbols().find("ncclAlltoAll").orElse(MemorySegment.NULL);
  }

  /// Whether [#allToAll] exists, as it does from 2.28.3 on.
  public boolean hasAllToAll() {
    return ncclAlltoAll.address() != 0;
  }

  public void broadcast(long from, long to, long bytes, int root, long communicator, long stream) {
    nccl.check(
        Calls.invoke(ncclBroadcast, from, to, bytes, UINT8, root, communicator, stream),
        "ncclBroadcast");
  }

  /// `bytes` is one rank's part.
  public void allGather(long from, long to, long bytes, long communicator, long stream) {
    nccl.check(
        Calls.invoke(ncclAllGather, from, to, bytes, UINT8, communicator, stream), "ncclAllGather");
  }

  /// `bytes` is one rank's part.
  public void allToAll(long from, long to, long bytes, long communicator, long stream) {
    nccl.check(
        Calls.invoke(ncclAlltoAll, from, to, bytes, UINT8, communicator, stream), "ncclAlltoAll");
  }

  public void reduce(
      long from,
      long to,
      long bytes,
      Call.Reduction how,
      int root,
      long communicator,
      long stream) {
    nccl.check(
        Calls.invoke(
            ncclReduce,
            from,
            to,
            count(bytes, how),
            type(how),
            op(how),
            root,
            communicator,
            stream),
        "ncclReduce");
  }

  public void allReduce(
      long from, long to, long bytes, Call.Reduction how, long communicator, long stream) {
    nccl.check(
        Calls.invoke(
            ncclAllReduce, from, to, count(bytes, how), type(how), op(how), communicator, stream),
        "ncclAllReduce");
  }

  /// `bytes` is one rank's part.
  public void reduceScatter(
      long from, long to, long bytes, Call.Reduction how, long communicator, long stream) {
    nccl.check(
        Calls.invoke(
            ncclReduceScatter,
            from,
            to,
            count(bytes, how),
            type(how),
            op(how),
            communicator,
            stream),
        "ncclReduceScatter");
  }

  /// The new communicator, which takes its parent's configuration, or 0 for the colour -1.
  public long split(long communicator, int color, int key) {
    try (Out child = new Out()) {
      nccl.check(
          Calls.invoke(
              library.function("ncclCommSplit"), communicator, color, key, child.address(), 0),
          "ncclCommSplit");
      return child.asLong();
    }
  }

  public int rank(long communicator) {
    return query("ncclCommUserRank", communicator);
  }

  public int size(long communicator) {
    return query("ncclCommCount", communicator);
  }

  private int query(String function, long communicator) {
    try (Out number = new Out()) {
      nccl.check(
          Calls.invoke(library.function(function), communicator, number.address()), function);
      return number.asInt();
    }
  }

  private static long count(long bytes, Call.Reduction how) {
    return bytes / how.dtype().byteSize(1);
  }

  private static int type(Call.Reduction how) {
    return switch (how.dtype()) {
      case INT8 -> 0;
      case UINT8 -> UINT8;
      case INT32 -> 2;
      case UINT32 -> 3;
      case INT64 -> 4;
      case UINT64 -> 5;
      case FLOAT16 -> 6;
      case FLOAT32 -> 7;
      case FLOAT64 -> 8;
      case BFLOAT16 -> 9;
      case FLOAT8_E4M3 -> 10;
      case FLOAT8_E5M2 -> 11;
      default -> throw new IllegalArgumentException("NCCL cannot reduce " + how.dtype());
    };
  }

  private static int op(Call.Reduction how) {
    return switch (how.op()) {
      case SUM -> 0;
      case PRODUCT -> 1;
      case MAX -> 2;
      case MIN -> 3;
      case AVERAGE -> 4;
    };
  }
}
