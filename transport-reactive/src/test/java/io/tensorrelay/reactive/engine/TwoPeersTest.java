package io.tensorrelay.reactive.engine;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.TensorStream;
import io.tensorrelay.Transport;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.channel.Discovery;
import io.tensorrelay.reactive.engine.handshake.Admission;
import io.tensorrelay.reactive.engine.handshake.Conversation;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Two engines that know each other by an address alone: no store, rank or world size.
class TwoPeersTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);
  private static final Identity SERVER = new Identity(7, "server", "the server");
  private static final Identity CLIENT = new Identity(7, "client", "the client");
  private static final Admission ANYONE = _ -> {};

  private final List<Node> nodes = new ArrayList<>();

  private Node start(Identity self, String transport) {
    var placement =
        new RelaySettings.Placement(
            transport,
            Device.cpu(),
            null,
            Path.of("/dev/shm"),
            0,
            null,
            Map.of(Hello.DIRECT_OPTION, "false"));
    var timing = new RelaySettings.Timing(LIMIT, LIMIT, LIMIT, LIMIT);
    var settings =
        new EngineSettings(
            self,
            new RelaySettings.Access("sesame", null, false),
            placement,
            new RelaySettings.Flow(8, 1 << 30, 1 << 30, 1 << 30, 1 << 30, 16),
            timing,
            IdleStrategy.PARK,
            Hop.NONE);
    nodes.add(new Node(settings, Discovery.open(placement, timing, 0)));
    return nodes.getLast();
  }

  private static Mono<Link> link(Node node, Greeting greeting, Identity peer, Peer.Role role) {
    Engine engine = node.engine();
    return node.link(
        greeting,
        peer,
        role,
        connection -> engine.addLink(connection, engine.newDefaultStream(peer)));
  }

  @AfterEach
  void close() {
    Flux.fromIterable(nodes).flatMap(node -> node.engine().close(LIMIT)).blockLast(LIMIT);
  }

  @ParameterizedTest
  @CsvSource({"auto, shm", "tcp, tcp", "frames, frames"})
  void theyLinkAndMoveTensors(String transport, String chosen) {
    Node server = start(SERVER, transport);
    Node client = start(CLIENT, Transport.AUTO);
    server.engine().serve(stream -> stream.send(stream.receive()), 1);
    Consumer<SocketPipe> accept =
        socket ->
            server
                .handshake()
                .answer(new Conversation(server.engine().loop(), socket), ANYONE)
                .flatMap(greeting -> link(server, greeting, CLIENT, Peer.Role.LEADER))
                .subscribe();
    var listener =
        server
            .newSockets(true)
            .listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), accept)
            .block(LIMIT);

    Link link =
        client
            .newSockets(true)
            .dial((InetSocketAddress) listener.address())
            .flatMap(socket ->
                client.handshake().dial(new Conversation(client.engine().loop(), socket), ANYONE))
            .flatMap(greeting -> link(client, greeting, SERVER, Peer.Role.FOLLOWER))
            .block(LIMIT);
    TensorStream call = link.streams().open("echo", Map.of(), LIMIT.toNanos());
    Flux<Tensor> requests =
        Flux.range(0, 5)
            .map(number ->
                client
                    .engine()
                    .allocations()
                    .allocate(TensorSpec.of(DType.UINT8, Shape.of(100_000)), Device.cpu())
                    .named("" + number)
                    .copyFrom(Numbered.bytes(number, 100_000)));
    var both =
        Mono.zip(call.receive().map(Numbered::take).collectList(), call.send(requests).last())
            .block(LIMIT);

    assertThat(both.getT1()).containsExactly(0, 1, 2, 3, 4);
    assertThat(both.getT2().transport().name()).isEqualTo(chosen);
  }
}
