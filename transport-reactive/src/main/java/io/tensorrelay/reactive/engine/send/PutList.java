package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.loop.Timer;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// A list threaded through its elements, so that a cancelled put leaves it without a search.
final class PutList<T extends PutList.Node<T>> {
  /// What an element holds for the one list that it is in.
  abstract static class Node<T> extends Timer {
    private @Nullable T previous;
    private @Nullable T next;
  }

  private @Nullable T first;
  private @Nullable T last;
  private int size;

  @Nullable T first() {
    return first;
  }

  int size() {
    return size;
  }

  void add(T put) {
    node(put).previous = last;
    if (last == null) {
      first = put;
    } else {
      node(last).next = put;
    }
    last = put;
    size++;
  }

  void remove(T put) {
    Node<T> node = put;
    if (node.previous == null) {
      first = node.next;
    } else {
      node(node.previous).next = node.next;
    }
    if (node.next == null) {
      last = node.previous;
    } else {
      node(node.next).previous = node.previous;
    }
    node.previous = null;
    node.next = null;
    size--;
  }

  List<T> snapshot() {
    List<T> puts = new ArrayList<>(size);
    for (T put = first; put != null; put = node(put).next) {
      puts.add(put);
    }
    return puts;
  }

  private Node<T> node(T put) {
    return put;
  }
}
