package io.tensorrelay.benchmarks.jmh;

import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Pipe;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.nio.ByteBuffer;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;

/// Writing and reading a frame with an id, a stream number, attributes and a tensor's description.
@State(Scope.Thread)
public class CodecBenchmark {
  private final TensorSpec spec = new TensorSpec("", DType.UINT8, Shape.of(32, 128));
  private final FrameWriter writer = new FrameWriter();
  private final FrameDecoder decoder = new FrameDecoder(1 << 16, this::read);
  private final ByteBuffer wire = ByteBuffer.allocateDirect(1 << 10);
  private final Pipe pipe = new BufferPipe(wire);
  private final int length = write();
  private long id;
  private @Nullable TensorSpec decoded;

  @Benchmark
  public int encode() {
    return write();
  }

  @Benchmark
  public @Nullable TensorSpec decode() {
    var _ = decoder.feed(wire.clear().limit(length));
    return decoded;
  }

  private int write() {
    wire.clear();
    writer.begin(FrameType.OFFER).i64(id++).i64(1).attributes(Map.of()).spec(spec).end();
    long bytes = writer.backlog();
    writer.drainTo(pipe);
    return (int) bytes;
  }

  private boolean read(FrameType type, FrameReader frame) {
    id = frame.i64() + frame.i64() + frame.attributes().size();
    decoded = frame.spec();
    return type == FrameType.OFFER;
  }
}
