package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;

/// One side of a transfer, as the coordinator sees it.
///
/// @param what its dtype and element count, in words
record TransferSide(boolean sends, int peer, int tag, String what) {
  static final int MAX_CHARS = 64;

  static TransferSide of(Call call, int tag, DType dtype) {
    boolean sends = call.kind() == Call.Kind.SEND;
    long bytes = (sends ? call.from() : call.to()).bytes();
    return new TransferSide(sends, call.peer(), tag, describe(dtype, bytes));
  }

  static String describe(DType dtype, long bytes) {
    return dtype + " x " + bytes * Byte.SIZE / dtype.bits();
  }

  static TransferSide parse(String text) {
    String[] fields = text.split(",", -1);
    return new TransferSide(
        fields[0].equals("s"), Integer.parseInt(fields[1]), Integer.parseInt(fields[2]), fields[3]);
  }

  String encode() {
    return (sends ? "s," : "r,") + peer + "," + tag + "," + what;
  }
}
