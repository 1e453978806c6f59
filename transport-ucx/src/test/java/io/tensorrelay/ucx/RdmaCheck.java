package io.tensorrelay.ucx;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.Transport;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.kit.python.Python;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import reactor.core.publisher.Mono;

/// What `bin/check-rdma` runs in its guest, against peers that send back what they get. Nobody
/// names a transport, and this side has no shared memory, as if it were on another host.
public final class RdmaCheck {
  private static final Duration LIMIT = Duration.ofMinutes(5);
  private static final Path PACKETS =
      Path.of("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts");
  private static final int PACKET_BYTES = 4096;
  private static final int LONG_BYTES = 128 << 20;
  private static int port = 7700;

  private final Relay relay;
  private final Spawned peer;
  private final SplittableRandom random = new SplittableRandom(1);

  private RdmaCheck(Relay relay, Spawned peer) {
    this.relay = relay;
    this.peer = peer;
  }

  /// Takes the Python peer's script.
  public static void main(String[] args) {
    Function<String, List<String>> java = address -> Spawned.java(Echo.class, address);
    Function<String, List<String>> python =
        address -> List.of(Python.executable(), args[0], address);
    against("Java", java, Map.of(), RdmaCheck::overVerbs);
    against("Python", python, Map.of(), RdmaCheck::overVerbs);
    against("Java with only UCX's TCP", java, Map.of("UCX_TLS", "tcp"), RdmaCheck::overTcp);
  }

  /// The Java peer.
  static final class Echo {
    private Echo() {}

    public static void main(String[] args) {
      Relay relay = builder(args[0], 1).connect().block();
      relay
          .receive()
          .concatMap(tensor -> relay.put(tensor).doFinally(_ -> tensor.close()))
          .blockLast();
    }
  }

  private static RelayBuilder builder(String rendezvous, int rank) {
    return Relay.builder()
        .rendezvous(rendezvous)
        .rank(rank)
        .worldSize(2)
        .trustedNetwork(true)
        .connectTimeout(LIMIT)
        .timeout(LIMIT)
        .peerTimeout(LIMIT);
  }

  private static void against(
      String name,
      Function<String, List<String>> command,
      Map<String, String> variables,
      Consumer<RdmaCheck> steps) {
    String rendezvous = "tcp://192.0.2.1:" + port++;
    Spawned peer = new Spawned(Path.of("/run"), variables, command.apply(rendezvous));
    try (peer;
        Relay relay =
            builder(rendezvous, 0).sharedMemoryDirectory(Path.of("/proc/none")).connect().block()) {
      System.out.println(name + ": " + relay.transport(1, Device.cpu()));
      steps.accept(new RdmaCheck(relay, peer));
    } catch (RuntimeException | AssertionError e) {
      System.out.println("The peer said: " + peer.output());
      throw e;
    }
  }

  private void overVerbs() {
    Transport transport = relay.transport(1, Device.cpu());
    assertThat(transport.name()).isEqualTo("ucx");
    assertThat(transport.reason()).contains("RDMA over rc_verbs on rxe0:1");
    exactBytes();
    cancel();
    assertThat(peer.output()).doesNotContain("stay unregistered");
    kill();
  }

  private void overTcp() {
    assertThat(relay.transport(1, Device.cpu()).name()).isEqualTo("tcp");
    echo(1 << 20);
  }

  private void exactBytes() {
    long before = packets();
    // The largest goes twice, since its slab is registered by the second time.
    int[] sizes = {(32 << 10) + 1, (1 << 20) + 3, (9 << 20) + 5, (9 << 20) + 5};
    Arrays.stream(sizes).forEach(this::echo);
    int pageBytes = 40_000;
    byte[] bytes = noise(3 * pageBytes);
    try (Tensor memory = relay.copyOf(DType.UINT8, Shape.of(3, pageBytes), bytes);
        PagePool pool = PagePool.of(memory);
        Tensor pages = pool.select(2, 0)) {
      byte[] expected = Arrays.copyOfRange(bytes, 2 * pageBytes, 4 * pageBytes);
      System.arraycopy(bytes, 0, expected, pageBytes, pageBytes);
      assertComesBack(pages, expected);
    }
    long packets = packets() - before;
    assertThat(packets).isGreaterThan(2L * Arrays.stream(sizes).sum() / PACKET_BYTES);
    System.out.println("  exact bytes both ways, in " + packets + " packets of rxe0");
  }

  private void cancel() {
    try (Tensor source = relay.allocate(DType.UINT8, Shape.of(LONG_BYTES))) {
      long before = packets();
      assertThat(underWay(source).cancel(true)).isTrue();
      source.released().block(LIMIT);
      long packets = packets() - before;
      assertThat(packets).isLessThan(LONG_BYTES / PACKET_BYTES);
      echo(1 << 20);
      System.out.println("  a cancel drained after " + packets + " packets, and was not delivered");
    }
  }

  private void kill() {
    try (Tensor source = relay.allocate(DType.UINT8, Shape.of(LONG_BYTES))) {
      CompletableFuture<Completion> put = underWay(source);
      long startNs = System.nanoTime();
      peer.close();
      assertThatThrownBy(put::join).hasCauseInstanceOf(PeerLostException.class);
      source.released().block(LIMIT);
      long millis = Duration.ofNanos(System.nanoTime() - startNs).toMillis();
      System.out.println("  a killed peer was lost, and the source free, in " + millis + " ms");
    }
    Wait.until("nothing is held", LIMIT, () -> RelayStats.IDLE.equals(relay.stats().block()));
  }

  /// A put of which some bytes have crossed the device.
  private CompletableFuture<Completion> underWay(Tensor source) {
    long before = packets();
    CompletableFuture<Completion> put = relay.put(source).toFuture();
    Wait.until("packets are sent", LIMIT, () -> packets() > before + 200);
    return put;
  }

  private void echo(int size) {
    byte[] bytes = noise(size);
    try (Tensor tensor = relay.copyOf(DType.UINT8, Shape.of(size), bytes)) {
      assertComesBack(tensor, bytes);
    }
  }

  private void assertComesBack(Tensor tensor, byte[] expected) {
    try (Tensor back = Mono.zip(relay.put(tensor), relay.receive().next()).block(LIMIT).getT2()) {
      assertThat(Arrays.mismatch(back.toByteArray(), expected)).isEqualTo(-1);
    }
  }

  private byte[] noise(int size) {
    byte[] bytes = new byte[size];
    random.nextBytes(bytes);
    return bytes;
  }

  private static long packets() {
    try {
      return Long.parseLong(Files.readString(PACKETS).strip());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
