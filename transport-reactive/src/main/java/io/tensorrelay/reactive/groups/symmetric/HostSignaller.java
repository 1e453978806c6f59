package io.tensorrelay.reactive.groups.symmetric;

import static java.lang.foreign.ValueLayout.JAVA_INT;

import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.tensor.Span;
import java.lang.invoke.VarHandle;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/// Gives host memory the order of a stream. A queue advances while it is polled.
final class HostSignaller implements Signaller {
  /// More at once would hold up the loop.
  private static final long SLICE_BYTES = 4 << 20;

  private static final VarHandle WORD = JAVA_INT.varHandle();

  static int read(Span word) {
    return (int) WORD.getVolatile(word.region().segment(), word.offset());
  }

  @Override
  public long stream() {
    return 0;
  }

  @Override
  public Signaller.Queue on(long stream) {
    return new Emulation();
  }

  @Override
  public void force(Word word) {
    Span at = word.at();
    for (int seen; (seen = read(at)) - word.value() < 0; ) {
      if (WORD.compareAndSet(at.region().segment(), at.offset(), seen, word.value())) {
        return;
      }
    }
  }

  private static void write(Word word) {
    WORD.setVolatile(word.at().region().segment(), word.at().offset(), word.value());
  }

  @Override
  public void close() {}

  private static final class Emulation implements Signaller.Queue {
    private final Deque<Step> steps = new ArrayDeque<>();
    private final Set<Long> skipped = new HashSet<>();
    private long finished;

    // Of the first step.
    private long copied;
    private boolean written;
    private int passed;

    @Override
    public long post(Step step) {
      steps.add(step);
      return finished + steps.size();
    }

    @Override
    public boolean skipWaits(long ticket) {
      if (ticket > finished) {
        skipped.add(ticket);
      }
      return true;
    }

    @Override
    public long finished() {
      Step step = steps.peek();
      if (step != null && advance(step)) {
        steps.remove();
        finished++;
        copied = 0;
        written = false;
        passed = 0;
      }
      return finished;
    }

    private boolean advance(Step step) {
      Call copy = step.copy();
      if (copy != null && copied < copy.from().bytes()) {
        long bytes = Math.min(SLICE_BYTES, copy.from().bytes() - copied);
        copy.to().slice(copied, bytes).copyFrom(copy.from().slice(copied, bytes));
        copied += bytes;
        if (copied < copy.from().bytes()) {
          return false;
        }
      }
      if (!written) {
        // A large copy may use stores that an ordinary release does not order.
        VarHandle.fullFence();
        step.writes().forEach(HostSignaller::write);
        written = true;
      }
      if (!skipped.isEmpty() && skipped.remove(finished + 1)) {
        return true;
      }
      List<Word> waits = step.waits();
      while (passed < waits.size()
          && read(waits.get(passed).at()) - waits.get(passed).value() >= 0) {
        passed++;
      }
      return passed == waits.size();
    }
  }
}
