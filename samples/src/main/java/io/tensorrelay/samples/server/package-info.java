/// A streaming server: an HTTP request goes to one of a pool of model workers, and its tokens come
/// back as server-sent events.
package io.tensorrelay.samples.server;
