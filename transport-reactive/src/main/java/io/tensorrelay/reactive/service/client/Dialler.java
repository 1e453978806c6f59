package io.tensorrelay.reactive.service.client;

import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.Node;
import io.tensorrelay.reactive.engine.handshake.Conversation;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.net.Sockets;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.service.Side;
import java.net.InetSocketAddress;
import java.util.function.Function;
import reactor.core.publisher.Mono;

/// Reaches the server at an address.
@FunctionalInterface
public interface Dialler {
  /// On subscription, which is on the loop, connects, and has `adopt` start the link there.
  /// Cancelling hangs up, or else `adopt` throws.
  Mono<Link> dial(InetSocketAddress address, Function<Connection, Link> adopt);

  /// Dials sockets.
  static Dialler of(Node node) {
    Sockets sockets = node.newSockets(false);
    Engine engine = node.engine();
    return (address, adopt) ->
        sockets
            .dialByName(address)
            .flatMap(socket -> {
              Conversation conversation = new Conversation(engine.loop(), socket);
              return node.handshake()
                  .dial(conversation, Side.CLIENT)
                  .flatMap(greeting ->
                      node.linkCold(
                          greeting,
                          Side.SERVER.identity(greeting.peer().name()),
                          Peer.Role.FOLLOWER,
                          engine.memories(),
                          adopt))
                  .doOnError(_ -> conversation.close())
                  .doOnCancel(conversation::close);
            });
  }
}
