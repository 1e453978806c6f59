package io.tensorrelay;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.BadValueException;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Tensors and attributes that are admitted and delivered as a unit. It owns its tensors.
///
/// It also holds named values. Strings, numbers and booleans are attributes, and bytes a tensor.
/// Each `with` gives a new message, which takes over this one's tensors. A value that is missing,
/// or is read as what it is not, is a [BadValueException].
///
/// @param source the rank that sent it, or [#LOCAL] if it was made here
public record Message(List<Tensor> tensors, Map<String, String> attributes, int source)
    implements AutoCloseable {
  /// The source of a message that has not travelled.
  public static final int LOCAL = -1;

  private static final int SHOWN_VALUES = 8;

  public Message {
    tensors = List.copyOf(tensors);
    attributes = Map.copyOf(attributes);
  }

  public static Message of(Tensor... tensors) {
    return of(List.of(tensors), Map.of());
  }

  public static Message of(List<Tensor> tensors, Map<String, String> attributes) {
    return new Message(tensors, attributes, LOCAL);
  }

  public static Message of(String name, Tensor tensor) {
    return of().with(name, tensor);
  }

  public static Message of(String name, String text) {
    return of().with(name, text);
  }

  public static Message of(String name, long number) {
    return of().with(name, number);
  }

  /// A message that takes over `tensor` too, under this name. It closes any that had the name.
  public Message with(String name, Tensor tensor) {
    return withTensor(name, tensor, null);
  }

  public Message with(String name, byte[] bytes) {
    return withTensor(name, Tensor.of(bytes), "bytes");
  }

  public Message with(String key, String value) {
    return withText(key, requireNonNull(value, "value"), null);
  }

  public Message with(String name, long number) {
    return withText(name, Long.toString(number), "int");
  }

  public Message with(String name, float number) {
    return withText(name, Float.toString(number), "float");
  }

  public Message with(String name, double number) {
    return withText(name, Double.toString(number), "float");
  }

  public Message with(String name, boolean flag) {
    return withText(name, Boolean.toString(flag), "bool");
  }

  private Message withText(String name, String text, @Nullable String type) {
    return new Message(tensors, Values.put(attributes, name, text, type), source);
  }

  private Message withTensor(String name, Tensor tensor, @Nullable String type) {
    List<Tensor> kept =
        Stream.concat(
                tensors.stream().filter(held -> !held.name().equals(name)),
                Stream.of(Tensors.alias(tensor, name)))
            .toList();
    tensors.stream()
        .filter(held -> held.name().equals(name) && !kept.contains(held))
        .forEach(Tensor::close);
    return new Message(kept, Values.put(attributes, name, null, type), source);
  }

  /// Whether it has a tensor or any other value of this name.
  public boolean has(String name) {
    return attributes.containsKey(name)
        || tensors.stream().anyMatch(tensor -> tensor.name().equals(name));
  }

  /// A string, or the text of any other attribute.
  public String string(String name) {
    String text = attributes.get(name);
    if (text == null) {
      throw new BadValueException(
          "the message has no " + (has(name) ? "string or number '" : "value '") + name + "'");
    }
    return text;
  }

  /// A whole number, also one that was given as a string.
  public long longValue(String name) {
    return Values.toLong(name, string(name), Long.SIZE);
  }

  public int intValue(String name) {
    return (int) Values.toLong(name, string(name), Integer.SIZE);
  }

  public double doubleValue(String name) {
    return Values.toDouble(name, string(name));
  }

  public boolean booleanValue(String name) {
    return Values.toBoolean(name, string(name));
  }

  /// A copy of the bytes, or of any tensor's.
  public byte[] bytes(String name) {
    return tensor(name).toByteArray();
  }

  /// Its values in one short line, for a log. See [Tensor#preview()].
  public String preview() {
    Stream<String> texts =
        new TreeMap<>(attributes)
            .entrySet().stream()
                .filter(entry -> !entry.getKey().startsWith(Values.TYPE))
                .map(entry -> Values.shown(entry.getKey()) + "=" + Values.shown(entry.getValue()));
    Stream<String> previews =
        tensors.stream()
            .map(tensor -> Tensors.alias(tensor, Values.shown(tensor.name())).preview());
    List<String> parts =
        Stream.concat(previews, texts)
            .limit(SHOWN_VALUES + 1)
            .collect(Collectors.toCollection(ArrayList::new));
    if (parts.size() > SHOWN_VALUES) {
      parts.set(SHOWN_VALUES, "...");
    }
    return "{" + String.join(", ", parts) + "}";
  }

  /// The first tensor with this name. The message still owns it.
  public Tensor tensor(String name) {
    for (Tensor tensor : tensors) {
      if (tensor.name().equals(name)) {
        return tensor;
      }
    }
    throw new BadValueException("no tensor '" + name + "' among " + tensors);
  }

  /// Closes every tensor. Safe to repeat.
  @Override
  public void close() {
    tensors.forEach(Tensor::close);
  }
}
