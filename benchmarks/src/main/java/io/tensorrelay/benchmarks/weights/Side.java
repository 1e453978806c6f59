package io.tensorrelay.benchmarks.weights;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.weights.staging.Load;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.Device;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;

/// What both ranks have: the model, the group, and the store in which they agree on each pass. A
/// rank that waited for the next pass in NCCL would take turns on the GPU from what is measured.
final class Side implements AutoCloseable {
  static final long BUCKET_BYTES = 128 << 20;

  /// What is broadcast next.
  enum Pass {
    WHOLE_BUCKETS,
    TENSORS,
    CHECKED_TENSORS,
    NOTHING_MORE
  }

  final SafetensorsReader model;
  final List<Load> loads;
  final GroupBuilder builder;
  final Group group;
  private final Store store;
  private int passes;

  /// The arguments are the model, the store's port and the NCCL library.
  Side(int rank, String[] args) {
    model = SafetensorsReader.open(Path.of(args[0]));
    loads =
        Load.pack(model.manifest().tensors().stream().map(List::of).toList(), BUCKET_BYTES, false);
    InetSocketAddress address =
        new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[1]));
    store = requireNonNull(Store.connect(address, Duration.ofSeconds(30)).block());
    builder =
        Group.builder()
            .peers(Peers.VLLM)
            .store(store)
            .rank(rank)
            .worldSize(2)
            .device(Device.cuda(0))
            .option(RelayBuilder.NCCL_LIBRARY, args[2]);
    group = requireNonNull(builder.join().block());
  }

  void announce(Pass pass) {
    store.set("pass/" + passes++, pass.name().getBytes(UTF_8)).block();
  }

  Pass next() {
    byte[] name = store.get("pass/" + passes++, Duration.ofDays(1)).block();
    return Pass.valueOf(new String(requireNonNull(name), UTF_8));
  }

  @Override
  public void close() {
    group.close();
    store.close();
    model.close();
  }
}
