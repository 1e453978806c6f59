package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.Pipe;
import org.jspecify.annotations.Nullable;

/// What a handshake has made, and a link is built on.
///
/// @param out gathers the frames for `pipe`
/// @param outLane where this side revokes its offers; null if the two share no memory
/// @param inLane where the peer revokes its own
/// @param lends whether both sides know of lending
/// @param grants whether both sides know of sender-side writes
/// @param earlyChunks whether both sides know of chunks that do not wait for ACCEPT
public record Connection(
    Peer peer,
    Pipe pipe,
    FrameWriter out,
    ChannelTable channels,
    @Nullable Lane outLane,
    @Nullable Lane inLane,
    boolean lends,
    boolean grants,
    boolean earlyChunks) {}
