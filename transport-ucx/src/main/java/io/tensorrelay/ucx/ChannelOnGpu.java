package io.tensorrelay.ucx;

import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;

/// A channel in whose calls UCX may use CUDA. Made plainly, those would lack a context, and would
/// break a graph that another thread is capturing.
///
/// UCX may copy GPU memory in any call while it moves some, so those are made only between frees.
final class ChannelOnGpu implements NetworkChannel {
  private final NetworkChannel channel;
  private final Accelerator gpu;
  private final ArrayDeque<Runnable> unstarted = new ArrayDeque<>();
  private int gpuMoves;

  ChannelOnGpu(NetworkChannel channel, Accelerator gpu) {
    this.channel = channel;
    this.gpu = gpu;
  }

  @Override
  public byte[] address() {
    return channel.address();
  }

  @Override
  public void connect(byte[] peerAddress) {
    run(() -> channel.connect(peerAddress));
  }

  @Override
  public Path path() {
    return channel.path();
  }

  @Override
  public void send(long tag, Span source, long registration, Runnable onDone) {
    Runnable counted = count(source, onDone);
    unstarted.add(() -> channel.send(tag, source, registration, counted));
  }

  @Override
  public void receive(long tag, Span destination, long registration, Runnable onDone) {
    Runnable counted = count(destination, onDone);
    unstarted.add(() -> channel.receive(tag, destination, registration, counted));
  }

  private Runnable count(Span span, Runnable onDone) {
    if (!span.isOnGpu()) {
      return onDone;
    }
    gpuMoves++;
    return () -> {
      gpuMoves--;
      onDone.run();
    };
  }

  @Override
  public int poll() {
    if (gpuMoves == 0) {
      return gpu.callLibrary(this::advance);
    }
    if (!gpu.tryBeginCalls()) {
      return 0;
    }
    try {
      return gpu.callLibrary(this::advance);
    } finally {
      gpu.endCalls();
    }
  }

  private int advance() {
    int work = 0;
    for (; !unstarted.isEmpty(); work++) {
      unstarted.remove().run();
    }
    return work + channel.poll();
  }

  @Override
  public void close() {
    unstarted.clear();
    run(channel::close);
  }

  private void run(Runnable calls) {
    var _ =
        gpu.callLibrary(() -> {
          calls.run();
          return true;
        });
  }
}
