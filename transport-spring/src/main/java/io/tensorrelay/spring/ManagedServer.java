package io.tensorrelay.spring;

import io.tensorrelay.service.TensorServer;
import java.net.InetSocketAddress;
import java.time.Duration;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.context.ApplicationListener;
import org.springframework.context.SmartLifecycle;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;

/// The bean that runs the application's server. That listens once the context has started, takes
/// calls while the application's [ReadinessState] accepts traffic, and drains when the context
/// stops. Thread-safe.
@Order(Ordered.HIGHEST_PRECEDENCE) // So that it takes calls before a probe says that it does.
public final class ManagedServer
    implements SmartLifecycle,
        ApplicationListener<AvailabilityChangeEvent<ReadinessState>>,
        DisposableBean {
  private static final Log LOG = LogFactory.getLog(ManagedServer.class);

  /// That of a web server's graceful shutdown, so that both drain within one grace period.
  private static final int PHASE = DEFAULT_PHASE - 1024;

  private final ServerFactory factory;

  /// The latest, which may be draining or closed.
  private volatile @Nullable TensorServer server;

  private volatile boolean running;
  private volatile boolean accepting;

  ManagedServer(ServerFactory factory) {
    this.factory = factory;
  }

  /// Where it listens, with the port that it was given.
  ///
  /// @throws IllegalStateException if it has not started, or the application has no routes
  public InetSocketAddress address() {
    TensorServer latest = server;
    if (latest == null) {
      throw new IllegalStateException("no TensorRelay server has started");
    }
    return latest.address();
  }

  /// Whether it takes calls.
  public boolean isReady() {
    return running && accepting;
  }

  @Nullable TensorServer latest() {
    return server;
  }

  @Override
  public void start() {
    TensorServer bound = running ? null : factory.bind();
    if (bound == null) {
      return;
    }
    synchronized (this) {
      server = bound;
      running = true;
      bound.setReady(accepting);
    }
    // The server's own threads are daemons, and a worker may have no web server to keep it alive.
    Thread.ofPlatform()
        .name("tensor-relay-keep-alive")
        .daemon(false)
        .start(() -> bound.closed().block());
    LOG.info("Started " + bound);
  }

  @Override
  public synchronized void onApplicationEvent(AvailabilityChangeEvent<ReadinessState> event) {
    accepting = event.getState() == ReadinessState.ACCEPTING_TRAFFIC;
    TensorServer latest = server;
    if (running && latest != null) {
      latest.setReady(accepting);
    }
  }

  /// Drains, and blocks until that is over.
  @Override
  public void stop() {
    running = false;
    TensorServer latest = server;
    if (latest != null) {
      LOG.info("Draining " + latest);
      latest.close();
    }
  }

  @Override
  public void stop(Runnable callback) {
    running = false;
    Thread.ofVirtual()
        .name("tensor-relay-drain")
        .start(() -> {
          try {
            stop();
          } finally {
            callback.run();
          }
        });
  }

  /// Cancels the calls that are left if Spring has stopped waiting for the drain.
  @Override
  public void destroy() {
    TensorServer latest = server;
    if (latest != null) {
      latest.drain(Duration.ZERO).subscribe();
      latest.close();
    }
  }

  @Override
  public boolean isRunning() {
    return running;
  }

  @Override
  public int getPhase() {
    return PHASE;
  }
}
