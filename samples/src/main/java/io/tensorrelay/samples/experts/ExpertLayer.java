package io.tensorrelay.samples.experts;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/// Dispatches tokens to the experts of other ranks and combines their answers, with no message but
/// the signals. It computes on the host, where a model would launch kernels on `memory.stream()`.
///
/// Each rank's memory has a slot for every rank's tokens, one for every expert's answers, and as
/// many to stage its own puts in. A slot holds a signal, a count, and the rows. Hearing every
/// answer also shows that the slots are free again.
public final class ExpertLayer implements AutoCloseable {
  private static final int TOKENS = 0;
  private static final int ANSWERS = 1;
  private static final int STAGING = 2;
  private static final int AREAS = 3;

  private final SymmetricMemory memory;
  private final Mixture mixture;
  private final long slotBytes;
  private int round;

  private ExpertLayer(SymmetricMemory memory, Mixture mixture, long slotBytes) {
    this.memory = memory;
    this.mixture = mixture;
    this.slotBytes = slotBytes;
  }

  /// Blocks until every rank has called it.
  public static ExpertLayer open(Group group, Device device, int maxTokens) {
    long slotBytes = Float.BYTES * (2 + (long) maxTokens * Mixture.WIDTH);
    SymmetricMemory memory =
        SymmetricMemory.builder(group, AREAS * slotBytes * group.size())
            .device(device)
            .allocate()
            .block();
    return new ExpertLayer(requireNonNull(memory), new Mixture(group.size()), slotBytes);
  }

  public String provider() {
    return memory.provider();
  }

  /// The layer's output for each token. Every rank calls it as often. Blocks.
  public List<float[]> apply(List<float[]> tokens) {
    round++;
    IntFunction<List<float[]>> bound =
        expert -> tokens.stream().filter(token -> chose(token, expert)).toList();
    List<List<float[]>> asked = exchange(TOKENS, bound);
    List<Iterator<float[]>> answers =
        exchange(
                ANSWERS,
                rank ->
                    asked.get(rank).stream()
                        .map(token -> mixture.answer(memory.rank(), token))
                        .toList())
            .stream()
            .map(List::iterator)
            .toList();
    List<float[]> outputs = new ArrayList<>();
    for (float[] token : tokens) {
      Map<Integer, float[]> heard = new HashMap<>();
      outputs.add(
          mixture.combine(
              token, expert -> heard.computeIfAbsent(expert, _ -> answers.get(expert).next())));
    }
    return outputs;
  }

  private boolean chose(float[] token, int expert) {
    return mixture.route(token).stream().anyMatch(choice -> choice.expert() == expert);
  }

  /// Puts rows into each rank's slot for this one, and returns what each has put here.
  private List<List<float[]>> exchange(int area, IntFunction<List<float[]>> rowsFor) {
    int self = memory.rank();
    List<Integer> ranks = IntStream.range(0, mixture.experts()).boxed().toList();
    long slot = slot(area, self);
    for (int rank : ranks) {
      try (Tensor staged = stage(rank, rowsFor.apply(rank))) {
        memory.put(staged, slot + Integer.BYTES, new Signal(rank, slot), round).block();
      }
    }
    memory
        .await(ranks.stream().map(rank -> new Signal(self, slot(area, rank))).toList(), round)
        .block();
    return ranks.stream().map(rank -> read(slot(area, rank) + Integer.BYTES)).toList();
  }

  private Tensor stage(int rank, List<float[]> rows) {
    FloatBuffer floats =
        FloatBuffer.allocate(1 + rows.size() * Mixture.WIDTH).put((float) rows.size());
    rows.forEach(floats::put);
    return view(floats.capacity(), slot(STAGING, rank)).copyFrom(floats.array());
  }

  private List<float[]> read(long offset) {
    try (Tensor count = view(1, offset);
        Tensor rows =
            view(
                (long) Math.round(count.toFloatArray()[0]) * Mixture.WIDTH, offset + Float.BYTES)) {
      float[] flat = rows.toFloatArray();
      return IntStream.range(0, flat.length / Mixture.WIDTH)
          .mapToObj(row -> Arrays.copyOfRange(flat, row * Mixture.WIDTH, (row + 1) * Mixture.WIDTH))
          .toList();
    }
  }

  private Tensor view(long floats, long offset) {
    return memory.view(memory.rank(), DType.FLOAT32, Shape.of(floats), offset);
  }

  private long slot(int area, int rank) {
    return ((long) area * mixture.experts() + rank) * slotBytes;
  }

  @Override
  public void close() {
    memory.close();
  }
}
