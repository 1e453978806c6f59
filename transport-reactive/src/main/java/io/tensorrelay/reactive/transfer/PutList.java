package io.tensorrelay.reactive.transfer;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// A list threaded through its puts, so that a cancelled one leaves it without a search.
final class PutList {
  private @Nullable Put first;
  private @Nullable Put last;
  private int size;

  @Nullable Put first() {
    return first;
  }

  int size() {
    return size;
  }

  void add(Put put) {
    put.previous = last;
    if (last == null) {
      first = put;
    } else {
      last.next = put;
    }
    last = put;
    size++;
  }

  void remove(Put put) {
    if (put.previous == null) {
      first = put.next;
    } else {
      put.previous.next = put.next;
    }
    if (put.next == null) {
      last = put.previous;
    } else {
      put.next.previous = put.previous;
    }
    put.previous = null;
    put.next = null;
    size--;
  }

  List<Put> snapshot() {
    List<Put> puts = new ArrayList<>(size);
    for (Put put = first; put != null; put = put.next) {
      puts.add(put);
    }
    return puts;
  }
}
