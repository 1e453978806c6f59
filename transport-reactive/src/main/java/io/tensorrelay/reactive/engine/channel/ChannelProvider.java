package io.tensorrelay.reactive.engine.channel;

/// Opens one kind of [Channel], by trying it with the peer. Both sides run the same providers in
/// the same order. Thread-safe.
public interface ChannelProvider {
  /// How settings, peers and errors name it.
  String name();

  /// Whether it is the one for a transport that was asked for by name, and then carries everything.
  default boolean answersTo(String transport) {
    return name().equals(transport);
  }

  /// Whether `auto` should try it for this direction.
  boolean suits(Direction direction);

  /// Whether both sides must list it in their HELLO. Those of the first protocol need not.
  default boolean isExtension() {
    return true;
  }

  /// Whether `auto` need not say why it did not work, since it seldom does.
  default boolean failsQuietly() {
    return false;
  }

  /// Opens a channel for `transport`, which is a name that it answers to, or `auto`. May block.
  ///
  /// @throws Trial.Unavailable on both sides, if it does not work on either
  ChannelTable.Choice open(String transport, ChannelContext context, Trial trial)
      throws Trial.Unavailable;
}
