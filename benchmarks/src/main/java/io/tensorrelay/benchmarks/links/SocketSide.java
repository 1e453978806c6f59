package io.tensorrelay.benchmarks.links;

import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;

/// One end of a plain socket through a [DelayLine]. It has one buffer, and nothing is acknowledged.
/// A byte before each tensor says that there is one.
public final class SocketSide implements Worker.Side {
  private final int rank;
  private final SocketChannel socket;

  private SocketSide(int rank, Path note) throws IOException, InterruptedException {
    this.rank = rank;
    if (rank == Plan.SENDER) {
      try (ServerSocketChannel server = ServerSocketChannel.open().bind(DelayLine.onLoopback(0))) {
        Worker.publish(note, new DelayLine(server.socket().getLocalPort()).port());
        socket = server.accept();
      }
    } else {
      socket = SocketChannel.open(DelayLine.onLoopback(Worker.await(note)));
    }
  }

  /// Takes the rank and the session's folder.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    Worker.serve(rank, () -> new SocketSide(rank, Path.of(args[1], "port")));
  }

  @Override
  public String run(Plan plan) throws IOException {
    ByteBuffer more = ByteBuffer.allocateDirect(1);
    ByteBuffer buffer = ByteBuffer.allocateDirect((int) plan.bytes());
    MemorySegment tensor = MemorySegment.ofBuffer(buffer);
    if (rank == Plan.RECEIVER) {
      Arrivals arrivals = new Arrivals(plan);
      while (read(more).get(0) != 0) {
        read(buffer);
        arrivals.add(tensor);
      }
      return arrivals.report();
    }
    long startNs = System.nanoTime();
    for (long sent = 0; Arrivals.wantsMore(plan, startNs, sent); sent++) {
      Payload.stamp(tensor, plan.seed() + sent);
      write(more.put(0, (byte) 1));
      write(buffer);
    }
    write(more.put(0, (byte) 0));
    return "";
  }

  private ByteBuffer read(ByteBuffer buffer) throws IOException {
    for (buffer.clear(); buffer.hasRemaining(); ) {
      if (socket.read(buffer) < 0) {
        throw new IOException("the socket has ended");
      }
    }
    return buffer;
  }

  private void write(ByteBuffer buffer) throws IOException {
    for (buffer.clear(); buffer.hasRemaining(); ) {
      socket.write(buffer);
    }
  }
}
