package io.tensorrelay.benchmarks.soak.services;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorFactory;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import reactor.core.publisher.Mono;

/// What a call carries, and how its handler is to end it. Its header and each of its messages say
/// so, and a message's every byte follows from that. `soak_script.py` does the same.
///
/// @param key what the bytes follow from
/// @param bytes the size of each message's tensor
record Script(int id, long key, int bytes, int requests, int replies, Script.Ending ending) {
  /// The name of the header, and of the value.
  static final String NAME = "script";

  static final String DATA = "data";

  /// Added to the index of a reply, unless that is an echo.
  static final int REPLY = 1000;

  private static final long INDEX_STEP = 0xBF58476D1CE4E5B9L;
  private static final long WORD_STEP = 0x9E3779B97F4A7C15L;

  /// What a handler does after its last reply. A unary one fails in place of its reply.
  enum Ending {
    OK,
    FAIL,
    /// It waits until it is cancelled.
    STALL
  }

  static Script parse(String text) {
    Iterator<String> each = List.of(text.split(" ", -1)).iterator();
    return new Script(
        Integer.parseInt(each.next()),
        Long.parseLong(each.next()),
        Integer.parseInt(each.next()),
        Integer.parseInt(each.next()),
        Integer.parseInt(each.next()),
        Ending.valueOf(each.next()));
  }

  static Script of(ServerCall call) {
    return parse(requireNonNull(call.headers().get(NAME)));
  }

  String toText() {
    return id + " " + key + " " + bytes + " " + requests + " " + replies + " " + ending;
  }

  /// The description of the status that [Ending#FAIL] asks for.
  String failure() {
    return "call " + id + " fails as asked";
  }

  /// A message that needs no closing.
  Message plain(int index) {
    return wrap(Tensor.of(contents(index)));
  }

  /// A message in leased memory. It blocks on a GPU.
  Message leased(int index, TensorFactory pool) {
    return wrap(pool.copyOf(DType.UINT8, Shape.of(bytes), contents(index)));
  }

  private Message wrap(Tensor data) {
    return Message.of(DATA, data).with(NAME, toText());
  }

  /// Reports a message that is not the one with this index. It blocks on a GPU.
  void check(int index, Message message) {
    if (!toText().equals(message.attributes().get(NAME))
        || message.tensors().size() != 1
        || !message
            .tensors()
            .getFirst()
            .spec()
            .equals(new TensorSpec(DATA, DType.UINT8, Shape.of(bytes)))) {
      Finding.WRONG.say("message " + index + " of call " + id + " is " + message.preview());
      return;
    }
    int differs = Arrays.mismatch(message.bytes(DATA), contents(index));
    if (differs >= 0) {
      Finding.WRONG.say("message " + index + " of call " + id + " differs at byte " + differs);
    }
  }

  /// Checks a leased message on another thread, as one on a GPU must be. Its own handles keep the
  /// bytes, even if the call ends meanwhile.
  Mono<Void> checkLeased(int index, Message message) {
    Message held = retain(message);
    Runnable check =
        () -> {
          try (held) {
            check(index, held);
          } catch (RuntimeException e) {
            Finding.WRONG.say("message " + index + " of call " + id + " cannot be read: " + e);
          }
        };
    return Mono.fromFuture(CompletableFuture.runAsync(check, Thread::startVirtualThread), true);
  }

  static Message retain(Message message) {
    return Message.of(
        message.tensors().stream().map(Tensor::retain).toList(), message.attributes());
  }

  private byte[] contents(int index) {
    long[] words = new long[Math.ceilDiv(bytes, Long.BYTES)];
    long first = key + index * INDEX_STEP;
    for (int i = 0; i < words.length; i++) {
      words[i] = first + i * WORD_STEP;
    }
    return MemorySegment.ofArray(words).asSlice(0, bytes).toArray(ValueLayout.JAVA_BYTE);
  }
}
