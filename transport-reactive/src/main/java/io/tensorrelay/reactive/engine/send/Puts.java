package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.TransferOptions;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/// Starts puts, on their subscribers' threads. Thread-safe.
public final class Puts {
  private final Loop loop;
  private final Memories memories;
  private final Duration timeout;

  /// `timeout` is for puts that name none.
  public Puts(Loop loop, Memories memories, Duration timeout) {
    this.loop = loop;
    this.memories = memories;
    this.timeout = timeout;
  }

  /// Leases the tensors and gives their put to the loop. It throws if they cannot be sent.
  ///
  /// The lock keeps puts in the order of their leases. One that overtook an older lease could wait
  /// for a copy that waits for that lease.
  public synchronized void start(
      Put.Target target,
      List<Tensor> tensors,
      Map<String, String> attributes,
      Put.Kind kind,
      TransferOptions options,
      Put.Listener listener) {
    long timeoutNs = Timer.nanos(Objects.requireNonNullElse(options.timeout(), timeout));
    LeasedTensors leased = LeasedTensors.source(memories, tensors, attributes, options);
    Put put = new Put(loop, target, leased, kind, options.key(), timeoutNs, listener);
    put.register();
    loop.execute(put);
  }
}
