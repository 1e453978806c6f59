import org.jspecify.annotations.NullMarked;

/// The relay engine, the `shm` and `tcp` back ends, the store, and safetensors files.
@NullMarked
module io.tensorrelay.reactive {
  requires transitive io.tensorrelay.api;
  requires io.netty.buffer;
  requires io.netty.codec;
  requires io.netty.common;
  requires io.netty.handler;
  requires io.netty.resolver;
  // Reactor Netty needs these two, and as an automatic module cannot say so.
  requires io.netty.handler.proxy;
  requires io.netty.resolver.dns;
  requires io.netty.transport;
  requires io.netty.transport.classes.epoll;
  requires org.jctools.core;
  requires static jdk.jfr;
  requires static micrometer.core;
  requires reactor.netty.core;
  requires tools.jackson.core;

  exports io.tensorrelay.reactive.metrics;
  exports io.tensorrelay.reactive.safetensors;
  exports io.tensorrelay.reactive.testing;
  exports io.tensorrelay.reactive.torch;
  exports io.tensorrelay.reactive.weights;

  uses io.tensorrelay.spi.Backend;
  uses io.tensorrelay.spi.NetworkProvider;
  uses io.tensorrelay.reactive.engine.channel.ChannelProvider;

  provides io.tensorrelay.internal.Implementation with
      io.tensorrelay.reactive.ReactiveImplementation;
}
