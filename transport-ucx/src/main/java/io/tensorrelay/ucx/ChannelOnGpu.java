package io.tensorrelay.ucx;

import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.tensor.Span;

/// A channel in whose calls UCX may use CUDA. Made plainly, those would lack a context, and would
/// break a graph that another thread is capturing.
record ChannelOnGpu(NetworkChannel channel, Accelerator gpu) implements NetworkChannel {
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
    run(() -> channel.send(tag, source, registration, onDone));
  }

  @Override
  public void receive(long tag, Span destination, long registration, Runnable onDone) {
    run(() -> channel.receive(tag, destination, registration, onDone));
  }

  @Override
  public int poll() {
    return gpu.callLibrary(channel::poll);
  }

  @Override
  public void close() {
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
