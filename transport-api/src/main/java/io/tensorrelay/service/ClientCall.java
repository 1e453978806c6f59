package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.internal.CallMessages;
import io.tensorrelay.internal.CallSettings;
import io.tensorrelay.internal.OneRequest;
import io.tensorrelay.tensor.DeviceOrder;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// How to call a route. It is immutable, and can be kept and shared.
///
/// Its publishers are cold: each subscription is a call, to a server that is chosen then.
/// Cancelling hangs up. A status other than OK is a [StatusException], which follows the replies
/// that have arrived.
///
/// A subscriber on one of Reactor Netty's event loops is signalled there. Any other is signalled on
/// the client's thread, and must not block it.
///
/// The headers `traceparent` and `tracestate` of W3C trace context may also be given under those
/// keys in the Reactor `Context`. A handler's call inherits both if it is part of the handler's
/// publisher, or is subscribed to on a blocking handler's thread.
///
/// A route's name has up to 256 characters. A client has up to 16,384 calls open to one server, and
/// further ones go to the next server or are `RESOURCE_EXHAUSTED`. So is a message with over
/// 1,048,576 strings and numbers, or 256 MiB of them.
public final class ClientCall {

  private final CallSettings.Caller caller;
  private final List<ClientInterceptor> interceptors;
  private final CallSettings settings;

  ClientCall(
      CallSettings.Caller caller, List<ClientInterceptor> interceptors, CallSettings settings) {
    this.caller = caller;
    this.interceptors = interceptors;
    this.settings = settings;
  }

  public String route() {
    return settings.route();
  }

  public Map<String, String> headers() {
    return settings.headers();
  }

  /// Ends a call this long after its subscription, or sooner if it already has a deadline. By
  /// default it has none, or that of the handler that makes it.
  public ClientCall deadline(Duration timeout) {
    return with(settings.within(timeout));
  }

  /// Adds a header. They take up to 60 KiB together.
  public ClientCall header(String name, String value) {
    return with(settings.withHeader(name, value));
  }

  /// Sends calls with the same key to the same server, for as long as that is ready and has room.
  public ClientCall affinity(String key) {
    return with(settings.withAffinity(requireNonNull(key)));
  }

  /// Waits while no server is ready, where a call would otherwise be `UNAVAILABLE`.
  public ClientCall waitForReady() {
    return with(settings.waitingForReady());
  }

  /// Reads each request only after this GPU work.
  public ClientCall after(DeviceOrder order) {
    return with(settings.after(requireNonNull(order)));
  }

  /// Tells `listener` how each call has ended, a cancelled one too, before its subscriber hears.
  public ClientCall onEnd(Consumer<? super CallResult> listener) {
    return with(settings.alsoOnEnd(listener));
  }

  /// Sends one request, and emits the one reply, a plain value. See [#stream(Message)].
  public Mono<Message> call(Message request) {
    return only(stream(request));
  }

  /// Sends requests, and emits the one reply. See [#stream(Publisher)].
  public Mono<Message> call(Publisher<Message> requests) {
    return only(stream(requests));
  }

  /// Sends one request, and emits the replies as plain values, which need no closing. The request
  /// is borrowed, and must not be changed until the call has ended.
  public Flux<Message> stream(Message request) {
    requireNonNull(request);
    return Flux.using(() -> new OneRequest(request), this::stream);
  }

  /// Sends requests as the handler has demand, closes each, and emits the replies as plain values.
  ///
  /// `requests` is subscribed to once a handler has the call, on the client's thread. Its error
  /// cancels the call, and reaches the subscriber as it is.
  public Flux<Message> stream(Publisher<Message> requests) {
    requireNonNull(requests);
    if (interceptors.isEmpty()) {
      return caller.call(settings, requests);
    }
    ClientCall next =
        new ClientCall(caller, interceptors.subList(1, interceptors.size()), settings);
    return Flux.defer(() -> interceptors.getFirst().intercept(next, Flux.from(requests)));
  }

  /// As [#stream(Message)], but gives `use` one reply after another in leased memory, on the host
  /// or the GPU, and closes each when its publisher has ended.
  public <R> Flux<R> using(
      Message request, Function<? super Message, ? extends Publisher<? extends R>> use) {
    return CallMessages.using(with(settings.leasing()).stream(request), use);
  }

  /// The same for [#stream(Publisher)].
  public <R> Flux<R> using(
      Publisher<Message> requests,
      Function<? super Message, ? extends Publisher<? extends R>> use) {
    return CallMessages.using(with(settings.leasing()).stream(requests), use);
  }

  private Mono<Message> only(Flux<Message> replies) {
    return CallMessages.only(
        replies,
        count ->
            Status.INTERNAL.error(
                "call takes one reply, and route '"
                    + route()
                    + "' sent "
                    + count
                    + ": use stream"));
  }

  private ClientCall with(CallSettings changed) {
    return new ClientCall(caller, interceptors, changed);
  }
}
