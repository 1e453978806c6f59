package io.tensorrelay.spi;

import io.tensorrelay.tensor.Span;

/// Moves agreed bytes to one peer and from it. One platform thread at a time uses it.
///
/// A send meets the peer's receive of the same tag and size, whichever starts first. Its memory is
/// in one piece, and stays valid until the move is done or the channel closed. The engine cancels
/// nothing, and polls until both sides' moves are done. After an exception it only closes.
public interface NetworkChannel {
  /// What a channel's bytes really travel over.
  ///
  /// @param description names the devices, for users
  /// @param isRdma whether all that leaves the host does so by RDMA
  /// @param outlivesClose whether the peer can write to this side's memory after [#close()], as
  ///   through a mapping. The engine then holds that memory until the peer has closed too
  record Path(String description, boolean isRdma, boolean outlivesClose) {}

  /// What the peer needs for [#connect], in at most 15 KiB.
  byte[] address();

  /// Starts connecting, which goes on in [#poll()]. May block.
  void connect(byte[] peerAddress);

  /// Called once a move in each direction is done.
  Path path();

  /// Starts a send, and does not block. A later [#poll()] runs `onDone`, when it has let go of the
  /// source.
  ///
  /// @param registration of the source's region, or [Network#UNREGISTERED]
  void send(long tag, Span source, long registration, Runnable onDone);

  /// The same for a receive, which is done when all its bytes are there.
  void receive(long tag, Span destination, long registration, Runnable onDone);

  /// Makes progress without blocking, and returns how much. It throws once a move has failed.
  int poll();

  /// Gives up the unfinished moves, whose `onDone` never runs, and returns when it has let go of
  /// their memory. It must not wait for the peer.
  void close();
}
