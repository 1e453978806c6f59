package io.tensorrelay.benchmarks.links;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/// Forwards loopback connections to a port, with a round trip of 50 ms. It lasts as long as its
/// process.
///
/// Each direction holds 32 MiB, as a link of about 10 Gbit/s does. TCP ends on either side of it,
/// so it shows a protocol's own round trips and windows, and not those of the kernel.
final class DelayLine {
  static final Duration ROUND_TRIP = Duration.ofMillis(50);

  private static final int HELD_BYTES = 32 << 20;
  private static final int PIECE_BYTES = 256 << 10;

  /// Bytes that leave at `dueNs`. One without any ends the direction.
  private record Piece(ByteBuffer bytes, long dueNs) {}

  private interface Task {
    void run() throws IOException, InterruptedException;
  }

  private final ServerSocketChannel server = ServerSocketChannel.open().bind(onLoopback(0));
  private final AtomicLong carried = new AtomicLong();

  DelayLine(int target) throws IOException {
    start(() -> {
      while (server.isOpen()) {
        SocketChannel caller = server.accept();
        SocketChannel callee = SocketChannel.open(onLoopback(target));
        new Direction(caller, callee).begin();
        new Direction(callee, caller).begin();
      }
    });
  }

  static InetSocketAddress onLoopback(int port) {
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
  }

  int port() {
    return server.socket().getLocalPort();
  }

  /// The bytes that it has taken in, both ways.
  long carried() {
    return carried.get();
  }

  private static void start(Task task) {
    Thread.ofPlatform()
        .daemon()
        .start(() -> {
          try {
            task.run();
          } catch (IOException | InterruptedException e) {
            // One end has gone, which its process reports.
          }
        });
  }

  private final class Direction {
    private final SocketChannel from;
    private final SocketChannel to;
    private final ByteBuffer ring = ByteBuffer.allocateDirect(HELD_BYTES);
    private final Semaphore room = new Semaphore(HELD_BYTES);
    private final BlockingQueue<Piece> pieces = new LinkedBlockingQueue<>();

    Direction(SocketChannel from, SocketChannel to) throws IOException {
      this.from = from;
      this.to = to.setOption(StandardSocketOptions.TCP_NODELAY, true);
    }

    void begin() {
      start(this::read);
      start(this::write);
    }

    private void read() throws IOException, InterruptedException {
      try {
        for (int at = 0; ; ) {
          int most = Math.min(PIECE_BYTES, HELD_BYTES - at);
          room.acquire(most);
          ByteBuffer bytes = ring.slice(at, most);
          int count = from.read(bytes);
          if (count < 0) {
            return;
          }
          room.release(most - count);
          carried.addAndGet(count);
          add(bytes.flip());
          at = (at + count) % HELD_BYTES;
        }
      } finally {
        add(ring.slice(0, 0));
      }
    }

    private void add(ByteBuffer bytes) {
      pieces.add(new Piece(bytes, System.nanoTime() + ROUND_TRIP.toNanos() / 2));
    }

    private void write() throws IOException, InterruptedException {
      for (Piece piece = pieces.take(); piece.bytes().hasRemaining(); piece = pieces.take()) {
        TimeUnit.NANOSECONDS.sleep(piece.dueNs() - System.nanoTime());
        while (piece.bytes().hasRemaining()) {
          room.release(to.write(piece.bytes()));
        }
      }
      to.shutdownOutput();
    }
  }
}
