package io.tensorrelay.reactive.engine.handshake;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// The HANDSHAKE frames on a new socket, each a map of strings. Usable from any thread.
///
/// It reads one frame at a time and only when asked, so that whatever follows is left for the link.
public final class Conversation {
  private final Loop loop;
  private final SocketPipe socket;
  private final FrameWriter out = new FrameWriter();
  private final FrameDecoder decoder = new FrameDecoder(Limits.HANDSHAKE_BYTES, this::onFrame);
  private @Nullable MonoSink<Map<String, String>> listener;

  public Conversation(Loop loop, SocketPipe socket) {
    this.loop = loop;
    this.socket = socket;
  }

  SocketPipe socket() {
    return socket;
  }

  void say(Map<String, String> fields) {
    loop.execute(() -> {
      out.begin(FrameType.HANDSHAKE).attributes(fields).end();
      out.drainTo(socket);
      socket.flush();
    });
  }

  /// The next frame. It fails with a [ProtocolException] if the connection ends or talks nonsense.
  Mono<Map<String, String>> hear() {
    return Mono.create(sink ->
        loop.execute(() -> {
          listener = sink;
          socket.onInput(this::read);
          read();
        }));
  }

  public void close() {
    loop.execute(socket::close);
  }

  private void read() {
    try {
      if (listener != null) {
        socket.read(decoder);
      }
      ProtocolException.check(listener == null || !socket.hasEnded(), "its connection ended");
    } catch (ProtocolException e) {
      takeListener().error(e);
    }
  }

  private boolean onFrame(FrameType type, FrameReader frame) {
    ProtocolException.check(type == FrameType.HANDSHAKE, "it did not keep to the handshake");
    Map<String, String> fields = frame.attributes();
    takeListener().success(fields);
    return false;
  }

  private MonoSink<Map<String, String>> takeListener() {
    MonoSink<Map<String, String>> taken = requireNonNull(listener);
    listener = null;
    return taken;
  }
}
