package io.tensorrelay.reactive.join;

import io.tensorrelay.reactive.relay.Edges;

/// A peer that has said HELLO, and the connection to it.
record Greeting(Conversation conversation, Hello own, Hello peer, Edges edges) {}
