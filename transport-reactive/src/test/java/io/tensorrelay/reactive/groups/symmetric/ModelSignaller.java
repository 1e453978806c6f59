package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.MemorySegment;
import java.util.List;

/// Signals for the model of a GPU, whose memory is the host's.
public final class ModelSignaller implements Signaller {
  private final Signaller host = new HostSignaller();
  private final Region memory;

  public ModelSignaller(MemorySegment everything) {
    this.memory = new Region(everything, null);
  }

  @Override
  public long stream() {
    return 1;
  }

  @Override
  public Signaller.Queue on(long stream) {
    Signaller.Queue queue = host.on(stream);
    return new Signaller.Queue() {
      @Override
      public long post(Step step) {
        Call copy =
            step.copy() == null
                ? null
                : Call.copy(onHost(step.copy().from()), onHost(step.copy().to()));
        return queue.post(new Step(copy, onHost(step.writes()), onHost(step.waits())));
      }

      @Override
      public long finished() {
        return queue.finished();
      }
    };
  }

  @Override
  public void force(Word word) {
    host.force(onHost(List.of(word)).getFirst());
  }

  @Override
  public void close() {}

  private List<Word> onHost(List<Word> words) {
    return words.stream().map(word -> new Word(onHost(word.at()), word.value())).toList();
  }

  private Span onHost(Span span) {
    return new Span(memory, span.address(), span.bytes());
  }
}
