package io.tensorrelay.spi;

/// The ordered channel of a [PairedTransport]. One platform thread posts and polls.
///
/// Operations are posted in groups. Both sides post the same groups in the same order, with equal
/// sizes above zero. Nothing checks this, and a posted operation cannot be cancelled.
public interface PairChannel {
  /// Opens a group, or returns false if another thread has the GPU for the moment.
  boolean tryBegin();

  /// Adds a send to the open group. An error is thrown by [#end()], not here.
  void send(long address, long bytes);

  /// Adds a receive to the open group. An error is thrown by [#end()], not here.
  void receive(long address, long bytes);

  /// Starts the group without waiting for the peer, and returns its ticket. Tickets rise from 1.
  /// The group is closed even if this throws.
  long end();

  /// The highest ticket that the device has let go of. Cheap enough to spin on. It never throws,
  /// and may be called at any time, during and after [#abort()] too, when it does not mean success.
  long finished();

  /// Throws if the channel has failed. Called now and then, never after the channel was ended.
  void checkHealth();

  /// Ends an idle channel whose peer is doing the same. Called on a thread of its own; may block.
  void close();

  /// Ends the channel and stops what is posted. Called on a thread of its own; may never return.
  void abort();
}
