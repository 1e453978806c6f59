package io.tensorrelay.spring;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.Message;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.spring.TensorRelayProperties.Limits;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.ResolvableType;
import org.springframework.util.ReflectionUtils;
import reactor.core.publisher.Flux;

/// A method with [TensorRoute], whose signature has been checked, as a [Route].
final class RouteMethod {
  private static final int BATCH_SIZE = 32;
  private static final Duration BATCH_DELAY = Duration.ofMillis(2);

  private enum Kind {
    REACTIVE,
    BLOCKING,
    BLOCKING_STREAM,
    BATCHED
  }

  private enum Argument {
    CALL,
    REQUEST,
    REQUESTS,
    REPLIES,
    BATCH
  }

  private final Object bean;
  private final Method declared;
  private final Method invocable;
  private final Kind kind;
  private final List<Argument> arguments = new ArrayList<>();

  /// Calls go through `bean`, so that the advice of a proxy runs. `type` is the class behind that.
  RouteMethod(Object bean, Class<?> type, Method declared) {
    this.bean = bean;
    this.declared = declared;
    this.kind = kindOf(ResolvableType.forMethodReturnType(declared, type));
    for (int i = 0; i < declared.getParameterCount(); i++) {
      arguments.add(argumentOf(ResolvableType.forMethodParameter(declared, i, type)));
    }
    checkArguments();
    try {
      this.invocable = AopUtils.selectInvocableMethod(declared, bean.getClass());
    } catch (IllegalStateException e) {
      throw new SetupException(toString(), e);
    }
    ReflectionUtils.makeAccessible(invocable);
  }

  private Kind kindOf(ResolvableType type) {
    if (type.toClass() == Message.class) {
      return Kind.BLOCKING;
    } else if (type.toClass() == void.class) {
      return Kind.BLOCKING_STREAM;
    } else if (holdsMessages(type, Publisher.class)) {
      return Kind.REACTIVE;
    } else if (holdsMessages(type, List.class)) {
      return Kind.BATCHED;
    }
    throw wrong(
        "it returns " + type + ", and must return Message, a Publisher or a List of them, or void");
  }

  private Argument argumentOf(ResolvableType type) {
    Class<?> raw = type.toClass();
    if (raw == ServerCall.class) {
      return Argument.CALL;
    } else if (raw == Message.class) {
      return Argument.REQUEST;
    } else if (raw.isAssignableFrom(Flux.class) && holdsMessages(type, Publisher.class)) {
      return Argument.REQUESTS;
    } else if (raw == Consumer.class && holdsMessages(type, Consumer.class)) {
      return Argument.REPLIES;
    } else if (raw == List.class && holdsMessages(type, List.class)) {
      return Argument.BATCH;
    }
    throw wrong(
        "it takes "
            + type
            + ", and may take only ServerCall, Message, or a Flux, a Consumer or a List of Message");
  }

  private static boolean holdsMessages(ResolvableType type, Class<?> container) {
    return type.as(container).resolveGeneric() == Message.class;
  }

  private void checkArguments() {
    if (kind == Kind.BATCHED
        ? !arguments.equals(List.of(Argument.BATCH))
        : arguments.contains(Argument.BATCH)) {
      throw wrong("a batched route takes one List<Message> and nothing else, and returns another");
    }
    if (arguments.contains(Argument.REPLIES) != (kind == Kind.BLOCKING_STREAM)) {
      throw wrong("it must either return its replies, or be void and take a Consumer<Message>");
    }
    if (arguments.stream().filter(a -> a == Argument.REQUEST || a == Argument.REQUESTS).count()
        > 1) {
      throw wrong("it can take its requests only once");
    }
  }

  private SetupException wrong(String problem) {
    return new SetupException(toString(), problem);
  }

  /// @throws IllegalArgumentException if the limits are wrong
  Route toRoute(Limits limits, CallObservations observations) {
    if (kind != Kind.BATCHED && (limits.batchSize() != null || limits.batchDelay() != null)) {
      throw new IllegalArgumentException(this + " takes no List<Message>, so it has no batches");
    }
    Route route =
        switch (kind) {
          case REACTIVE -> Route.of(this::runReactive);
          case BLOCKING, BLOCKING_STREAM ->
              Route.blockingStream(observations.inScope(this::runBlocking));
          case BATCHED ->
              Route.batched(
                  requireNonNullElse(limits.batchSize(), BATCH_SIZE),
                  requireNonNullElse(limits.batchDelay(), BATCH_DELAY),
                  this::result);
        };
    route = limits.maxCalls() == null ? route : route.maxCalls(limits.maxCalls());
    return limits.queue() == null ? route : route.queue(limits.queue());
  }

  private Publisher<Message> runReactive(ServerCall call) {
    return arguments.contains(Argument.REQUEST)
        ? call.request().flatMapMany(request -> replies(call, request))
        : replies(call, null);
  }

  private Publisher<Message> replies(ServerCall call, @Nullable Message request) {
    try {
      return result(values(call, request, null));
    } catch (Exception e) {
      return Flux.error(e);
    }
  }

  private void runBlocking(ServerCall call, Consumer<Message> replies) throws Exception {
    Message request = arguments.contains(Argument.REQUEST) ? call.request().block() : null;
    Object[] values = values(call, request, replies);
    if (kind == Kind.BLOCKING) {
      replies.accept(result(values));
    } else {
      invoke(values);
    }
  }

  private Object[] values(
      ServerCall call, @Nullable Message request, @Nullable Consumer<Message> replies) {
    return arguments.stream()
        .map(argument ->
            switch (argument) {
              case CALL -> call;
              case REQUEST -> requireNonNull(request);
              case REQUESTS -> call.requests();
              case REPLIES -> requireNonNull(replies);
              case BATCH -> throw new IllegalStateException("a batch has no call");
            })
        .toArray();
  }

  // The constructor has checked the return type.
  @SuppressWarnings({"unchecked", "TypeParameterUnusedInFormals"})
  private <T> T result(Object... values) throws Exception {
    return (T) requireNonNull(invoke(values), () -> this + " returned null");
  }

  private @Nullable Object invoke(Object[] values) throws Exception {
    try {
      return invocable.invoke(bean, values);
    } catch (InvocationTargetException e) {
      // The method's own exception decides the call's status.
      ReflectionUtils.rethrowException(e.getTargetException());
      throw e;
    }
  }

  @Override
  public String toString() {
    return "@TensorRoute " + declared.getDeclaringClass().getName() + "." + declared.getName();
  }
}
