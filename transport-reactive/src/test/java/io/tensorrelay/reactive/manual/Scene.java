package io.tensorrelay.reactive.manual;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.model.InstalledModel;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// What a snippet of the manual can take for granted. It runs in a process whose only back end is
/// the model of a GPU, under CUDA's names.
public abstract class Scene {
  public static final ModelGpu GPU = new ModelGpu(() -> true);

  protected final int port = Ports.free();
  protected final String address = "tcp://127.0.0.1:" + port;

  /// Found by `ServiceLoader` in that process alone.
  public static final class Installed extends InstalledModel {
    public Installed() {
      super(GPU);
    }
  }

  /// One rank's part.
  protected interface Part {
    void play(int rank) throws Exception;
  }

  /// Runs the scenes with these class names.
  public static void main(String[] names) throws Exception {
    for (String name : names) {
      System.out.println("playing " + name);
      Class.forName(name).asSubclass(Scene.class).getConstructor().newInstance().play();
    }
  }

  protected abstract void play() throws Exception;

  protected static void ranks(int size, Part part) {
    Flux.range(0, size)
        .flatMap(rank ->
            Mono.fromCallable(
                    () -> {
                      part.play(rank);
                      return rank;
                    })
                .subscribeOn(Schedulers.boundedElastic()))
        .blockLast();
  }

  protected final Group join(int rank, int size, Peers peers) {
    return Group.builder()
        .peers(peers)
        .name("weights")
        .rendezvous(address)
        .rank(rank)
        .worldSize(size)
        .join()
        .block();
  }

  protected final List<Relay> pair() {
    return Flux.range(0, 2)
        .flatMapSequential(
            rank -> Relay.builder().rendezvous(address).rank(rank).worldSize(2).connect())
        .collectList()
        .block();
  }

  /// Floats on the model's GPU.
  protected static Tensor floats(float... values) {
    long bytes = (long) Float.BYTES * values.length;
    Region region = new Region(GPU.device(), GPU.allocate(bytes), bytes, GPU);
    return Tensors.in(region, 0, TensorSpec.of(DType.FLOAT32, Shape.of(values.length)), () -> {})
        .copyFrom(values);
  }

  protected static void expect(Tensor tensor, float... values) {
    assertThat(tensor.toFloatArray()).containsExactly(values);
  }
}
