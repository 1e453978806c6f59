package io.tensorrelay.reactive.support;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.UnaryOperator;

/// Forwards loopback connections to a port, and can spoil or swallow what it carries.
public final class Proxy implements AutoCloseable {
  private final ServerSocket server;
  private final List<Socket> sockets = new CopyOnWriteArrayList<>();
  private volatile UnaryOperator<byte[]> inbound = bytes -> bytes;
  private volatile UnaryOperator<byte[]> outbound = bytes -> bytes;
  private volatile boolean silent;

  /// Listens on `port`, or on a free one for 0.
  public Proxy(int port, int target) throws IOException {
    server = new ServerSocket(port, 16, InetAddress.getLoopbackAddress());
    Thread.ofPlatform().daemon().start(() -> accept(target));
  }

  public int port() {
    return server.getLocalPort();
  }

  /// From now on nothing gets through, not even the end of a connection.
  public void dropEverything() {
    silent = true;
  }

  /// From now on the target gets what `change` makes of each read.
  public void rewriteInbound(UnaryOperator<byte[]> change) {
    inbound = change;
  }

  /// The same for the caller.
  public void rewriteOutbound(UnaryOperator<byte[]> change) {
    outbound = change;
  }

  /// Ends the connections that there are.
  public void hangUpAll() {
    for (Socket socket : List.copyOf(sockets)) {
      sockets.remove(socket);
      hangUp(socket);
    }
  }

  private void accept(int target) {
    try {
      while (true) {
        Socket caller = server.accept();
        sockets.add(caller);
        Socket callee = new Socket(InetAddress.getLoopbackAddress(), target);
        sockets.add(callee);
        Thread.ofPlatform()
            .daemon()
            .start(() -> pump(caller, callee, bytes -> inbound.apply(bytes)));
        Thread.ofPlatform()
            .daemon()
            .start(() -> pump(callee, caller, bytes -> outbound.apply(bytes)));
      }
    } catch (IOException e) {
      // The proxy was closed.
    }
  }

  private void pump(Socket from, Socket to, UnaryOperator<byte[]> change) {
    byte[] buffer = new byte[64 << 10];
    try {
      to.setTcpNoDelay(true);
      for (int length; (length = from.getInputStream().read(buffer)) >= 0; ) {
        if (!silent) {
          to.getOutputStream().write(change.apply(Arrays.copyOf(buffer, length)));
        }
      }
      if (!silent) {
        to.shutdownOutput();
      }
    } catch (IOException e) {
      if (!silent) {
        hangUp(from);
        hangUp(to);
      }
    }
  }

  private static void hangUp(Socket socket) {
    try {
      socket.close();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public void close() throws IOException {
    server.close();
    hangUpAll();
  }
}
