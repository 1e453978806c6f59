package io.tensorrelay.benchmarks.peers;

import static java.util.Objects.requireNonNull;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.rsocket.RSocket;
import io.rsocket.SocketAcceptor;
import io.rsocket.core.RSocketConnector;
import io.rsocket.core.RSocketServer;
import io.rsocket.frame.FrameLengthCodec;
import io.rsocket.frame.decoder.PayloadDecoder;
import io.rsocket.transport.netty.client.TcpClientTransport;
import io.rsocket.transport.netty.server.CloseableChannel;
import io.rsocket.transport.netty.server.TcpServerTransport;
import io.rsocket.util.ByteBufPayload;
import io.rsocket.util.EmptyPayload;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// RSocket over TCP: a request for each tensor and an empty response, with direct buffers and
/// zero-copy decoding. The receiver checks a payload where it lies, without a further copy.
public final class RSocketPeer implements Worker.Side {
  /// Only what exceeds the largest frame is fragmented.
  private static final int MTU = FrameLengthCodec.FRAME_LENGTH_MASK;

  private final int rank;
  private final Path folder;
  private int trials;
  private long transfers;

  private RSocketPeer(int rank, Path folder) {
    this.rank = rank;
    this.folder = folder;
  }

  /// Takes the rank and the session's folder.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    Worker.serve(rank, () -> new RSocketPeer(rank, Path.of(args[1])));
  }

  @Override
  public String run(Plan plan) throws IOException, InterruptedException {
    Path port = folder.resolve("port-" + trials++);
    transfers = 0;
    return rank == Plan.SENDER ? send(plan, Worker.await(port)) : receive(plan, port);
  }

  private String send(Plan plan, int port) {
    RSocket socket =
        requireNonNull(
            RSocketConnector.create()
                .payloadDecoder(PayloadDecoder.ZERO_COPY)
                .fragment(MTU)
                .connect(TcpClientTransport.create("127.0.0.1", port))
                .block());
    try (Arena arena = Arena.ofShared()) {
      List<MemorySegment> sources =
          Stream.generate(() -> arena.allocate(plan.bytes(), 64)).limit(plan.window()).toList();
      Recorder recorder = new Recorder(plan);
      // Started from a response, so that every request is made on the connection's thread.
      socket
          .requestResponse(EmptyPayload.INSTANCE)
          .flatMap(response -> {
            response.release();
            return Mono.when(
                sources.stream().map(each -> chain(socket, plan, each, recorder)).toList());
          })
          .block();
      return recorder.report();
    } finally {
      socket.dispose();
    }
  }

  /// Sends from one buffer again and again, each time after the last response.
  private Flux<?> chain(RSocket socket, Plan plan, MemorySegment source, Recorder recorder) {
    ByteBuf buffer = Unpooled.unreleasableBuffer(Unpooled.wrappedBuffer(source.asByteBuffer()));
    return Mono.defer(
            () -> {
              Payload.stamp(source, Payload.key(plan, 0, transfers++, false));
              long start = System.nanoTime();
              return socket
                  .requestResponse(ByteBufPayload.create(buffer.slice()))
                  .doOnNext(response -> {
                    recorder.completed(start, System.nanoTime());
                    response.release();
                  });
            })
        .repeat(() -> !recorder.isDone());
  }

  private String receive(Plan plan, Path port) throws IOException {
    Sinks.Empty<Void> over = Sinks.empty();
    SocketAcceptor responder =
        SocketAcceptor.forRequestResponse(request -> {
          try {
            check(plan, request.data());
            return Mono.just(EmptyPayload.INSTANCE);
          } catch (IllegalStateException e) {
            return Mono.error(e);
          } finally {
            request.release();
          }
        });
    CloseableChannel server =
        requireNonNull(
            RSocketServer.create(
                    (setup, sender) -> {
                      var _ =
                          sender
                              .onClose()
                              .onErrorComplete()
                              .doOnTerminate(over::tryEmitEmpty)
                              .subscribe();
                      return responder.accept(setup, sender);
                    })
                .payloadDecoder(PayloadDecoder.ZERO_COPY)
                .fragment(MTU)
                .bind(TcpServerTransport.create("127.0.0.1", 0))
                .block());
    Worker.publish(port, server.address().getPort());
    over.asMono().block();
    server.dispose();
    return "";
  }

  private void check(Plan plan, ByteBuf data) {
    if (!data.isReadable()) {
      return;
    }
    long word = Payload.word(Payload.key(plan, 0, transfers++, false));
    int first = data.readerIndex();
    int words = data.readableBytes() / Long.BYTES;
    if (data.readableBytes() != plan.bytes()
        || data.getLongLE(first) != word
        || data.getLongLE(first + words / 2 * Long.BYTES) != word
        || data.getLongLE(first + (words - 1) * Long.BYTES) != word) {
      throw new IllegalStateException("wrong data: a payload does not bear its stamp");
    }
  }
}
