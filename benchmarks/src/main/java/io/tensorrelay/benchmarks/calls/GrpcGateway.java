package io.tensorrelay.benchmarks.calls;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.KnownLength;
import io.grpc.MethodDescriptor;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.StreamObserver;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/// The gateway on grpc-java, with bare bytes in place of protobuf.
public final class GrpcGateway {
  private static final MethodDescriptor<byte[], byte[]> GENERATE =
      MethodDescriptor.newBuilder(new Bytes(), new Bytes())
          .setType(MethodDescriptor.MethodType.SERVER_STREAMING)
          .setFullMethodName("bench/generate")
          .build();

  private GrpcGateway() {}

  /// Takes the trial's folder.
  public static void main(String[] args) {
    Gateway.serve(
        Path.of(args[0]),
        port -> {
          // Callbacks run on its I/O thread, as ours do, which spares it a hand-over.
          Channel channel =
              Grpc.newChannelBuilderForAddress(
                      "127.0.0.1", port, InsecureChannelCredentials.create())
                  .directExecutor()
                  .proxyDetector(_ -> null)
                  .build();
          return (request, replies) -> {
            Observer observer = new Observer(replies, new CompletableFuture<>());
            ClientCalls.asyncServerStreamingCall(
                channel.newCall(GENERATE, CallOptions.DEFAULT), request, observer);
            return observer.ended();
          };
        });
  }

  private record Observer(Consumer<MemorySegment> replies, CompletableFuture<Boolean> ended)
      implements StreamObserver<byte[]> {
    @Override
    public void onNext(byte[] reply) {
      replies.accept(MemorySegment.ofArray(reply));
    }

    @Override
    public void onError(Throwable error) {
      ended.completeExceptionally(error);
    }

    @Override
    public void onCompleted() {
      ended.complete(true);
    }
  }

  private static final class Bytes implements MethodDescriptor.Marshaller<byte[]> {
    @Override
    public InputStream stream(byte[] value) {
      return new ByteArrayInputStream(value);
    }

    @Override
    public byte[] parse(InputStream stream) {
      try {
        if (!(stream instanceof KnownLength)) {
          return stream.readAllBytes();
        }
        // One copy, where readAllBytes makes two.
        byte[] bytes = new byte[stream.available()];
        var _ = stream.readNBytes(bytes, 0, bytes.length);
        return bytes;
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }
}
