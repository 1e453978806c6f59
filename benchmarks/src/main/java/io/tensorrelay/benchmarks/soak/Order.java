package io.tensorrelay.benchmarks.soak;

import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/// A run of operations that one rank is to send.
///
/// @param peers the ranks that it may send to, of which one at least runs Java
record Order(Drill drill, int firstId, int count, List<Integer> peers) {
  /// Takes the words of [#toLine].
  static Order parse(List<String> words) {
    return new Order(
        Drill.valueOf(words.get(0)),
        Integer.parseInt(words.get(1)),
        Integer.parseInt(words.get(2)),
        Stream.of(words.get(3).split(",", -1)).map(Integer::valueOf).toList());
  }

  String toLine() {
    String ranks = peers.stream().map(String::valueOf).collect(Collectors.joining(","));
    return drill + " " + firstId + " " + count + " " + ranks;
  }

  List<Operation> operations(Plan plan) {
    return IntStream.range(firstId, firstId + count)
        .mapToObj(id -> drill.operation(plan, id))
        .toList();
  }

  List<Integer> javaPeers() {
    return peers.stream().filter(peer -> peer != Plan.PYTHON).toList();
  }
}
