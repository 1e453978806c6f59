/// A streaming server: an HTTP request goes through two model stages in other processes, and its
/// tokens come back as server-sent events.
package io.tensorrelay.samples.server;
