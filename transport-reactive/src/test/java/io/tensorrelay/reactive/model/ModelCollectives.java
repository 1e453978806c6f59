package io.tensorrelay.reactive.model;

import io.tensorrelay.Relay;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.groups.Exchange;
import io.tensorrelay.reactive.groups.host.HostCommunicator;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/// A library of collectives for the [ModelGpu], for testing the engine's logic. Like NCCL it has
/// ids of 128 bytes, blocks to connect, and pairs calls by order. A relay of its own moves the
/// data.
public final class ModelCollectives implements CollectiveLibrary {
  public static final String DEVICE = "model.device";
  public static final String HEAD_START = "model.headStart";
  static final String NAME = "model";

  private static final ModelGpu GPU = new ModelGpu(() -> true);
  private static final Region MEMORY = new Region(ModelGpu.MEMORY, null);

  private final Map<String, String> options;

  ModelCollectives(Map<String, String> options) {
    this.options = options;
  }

  /// Sets a builder to this back end.
  public static void use(GroupBuilder builder) {
    builder.backend(GPU).backend(NAME);
  }

  @Override
  public String version() {
    return "model 1";
  }

  @Override
  public String deviceId() {
    return options.getOrDefault(DEVICE, "the one");
  }

  @Override
  public Duration headStart() {
    return Duration.parse(options.getOrDefault(HEAD_START, "PT0.0001S"));
  }

  @Override
  public byte[] newId() {
    return ByteBuffer.allocate(128).putInt(Ports.free()).array();
  }

  @Override
  public Communicator newCommunicator() {
    return new Member();
  }

  private static final class Member implements Communicator {
    private volatile Relay relay;
    private volatile HostCommunicator calls;
    private int splits;

    @Override
    public void connect(byte[] id, int rank, int size) {
      relay =
          Relay.builder()
              .rendezvous("tcp://127.0.0.1:" + ByteBuffer.wrap(id).getInt())
              .rank(rank)
              .worldSize(size)
              .device(Device.cpu())
              .connect()
              .block();
      calls = new HostCommunicator(relay);
    }

    @Override
    public void split(int color, int key, Communicator child) {
      List<Integer> all = IntStream.range(0, size()).boxed().toList();
      List<int[]> said =
          Exchange.among(
                  relay,
                  all,
                  "split " + ++splits,
                  (child == null ? -1 : color) + " " + key + " " + Ports.free())
              .block()
              .stream()
              .map(text -> Stream.of(text.split(" ", -1)).mapToInt(Integer::parseInt).toArray())
              .toList();
      List<Integer> ranks =
          all.stream()
              .filter(rank -> said.get(rank)[0] == color)
              .sorted(Comparator.comparingInt(rank -> said.get(rank)[1]))
              .toList();
      if (child != null) {
        child.connect(
            ByteBuffer.allocate(128).putInt(said.get(ranks.getFirst())[2]).array(),
            ranks.indexOf(rank()),
            ranks.size());
      }
    }

    @Override
    public long post(Launch launch) {
      return calls.post(
          new Launch(
              onHost(launch.before()),
              onHost(launch.together()),
              onHost(launch.after()),
              launch.streams()));
    }

    private static List<Call> onHost(List<Call> calls) {
      return calls.stream()
          .map(call ->
              new Call(
                  call.kind(),
                  onHost(call.source()),
                  onHost(call.destination()),
                  call.reduction(),
                  call.peer()))
          .toList();
    }

    private static Span onHost(Span span) {
      return span == null ? null : new Span(MEMORY, span.address(), span.bytes());
    }

    @Override
    public long stream() {
      return 1;
    }

    @Override
    public long handle() {
      return calls == null ? 0 : 1;
    }

    @Override
    public int rank() {
      return relay.rank();
    }

    @Override
    public int size() {
      return relay.worldSize();
    }

    @Override
    public long finished() {
      return calls == null ? 0 : calls.finished();
    }

    @Override
    public void checkHealth() {
      if (calls != null) {
        calls.checkHealth();
      }
    }

    @Override
    public void close() {
      abort();
    }

    @Override
    public void abort() {
      if (calls != null) {
        calls.abort();
        relay.closeGracefully(Duration.ofSeconds(1)).block();
      }
    }
  }
}
