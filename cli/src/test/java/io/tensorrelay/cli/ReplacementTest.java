package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.cli.Listener.Language;
import io.tensorrelay.kit.python.NeedsTorch;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// Three servers are replaced one by one, each on its port, while one `call` streams from them.
@Tag("slow")
@Timeout(200)
class ReplacementTest {
  private static final int CALLS = 1200;
  private static final int CONCURRENCY = 20;
  private static final int TICKS = 10;

  private final List<Listener> servers = new ArrayList<>();
  private final List<CallLine> lines = new ArrayList<>();
  private final BlockingQueue<CallLine> unread = new LinkedBlockingQueue<>();

  private interface Starter {
    Cli start(int seat, String address, String id) throws IOException;
  }

  @AfterEach
  void stopServers() {
    servers.forEach(Listener::close);
  }

  @Test
  @NeedsTorch
  void withSigtermNoCallFails() throws Exception {
    // A Python server replaces a Java one, and the other way round.
    replaceAll(
        (seat, address, id) ->
            ((seat == 1) == id.startsWith("old") ? Language.PYTHON : Language.JAVA)
                .listen(address, "--id", id, "--device=cpu"),
        ProcessHandle::destroy);

    assertThat(lines).hasSize(CALLS).allMatch(line -> line.isOk() && line.messages() == TICKS);
    assertThat(servers.subList(0, 3)).allMatch(old -> old.cli().process().exitValue() == 0);
  }

  @Test
  void withSigkillOnlyCallsOnThatServerFailAndNoneRunsTwice() throws Exception {
    Map<String, Cli> byId = new HashMap<>();
    replaceAll(
        (_, address, id) -> {
          byId.put(
              id,
              new Cli(Cli.java(RecordingListener.class, List.of(address, id)), _ -> {}, _ -> {}));
          return byId.get(id);
        },
        ProcessHandle::destroyForcibly);
    servers.forEach(Listener::terminate);

    assertThat(lines).hasSize(CALLS).allMatch(line -> byId.containsKey(line.server()));
    assertThat(lines).filteredOn(CallLine::isOk).allMatch(line -> line.messages() == TICKS);
    for (var server : byId.entrySet()) {
      List<CallLine> own =
          lines.stream().filter(line -> line.server().equals(server.getKey())).toList();
      // A call that had started here and then moved would be among those that ran, and not among
      // its own.
      assertThat(server.getValue().out().lines().filter(RecordingListener.RAN::equals).count())
          .isBetween(own.stream().filter(line -> line.messages() > 0).count(), (long) own.size());
      List<String> failures =
          own.stream().filter(line -> !line.isOk()).map(CallLine::status).toList();
      if (server.getKey().startsWith("old")) {
        assertThat(failures).hasSizeBetween(1, CONCURRENCY).containsOnly("UNAVAILABLE");
      } else {
        assertThat(failures).isEmpty();
      }
    }
  }

  private void replaceAll(Starter starter, Consumer<ProcessHandle> signal) throws Exception {
    for (int seat = 0; seat < 3; seat++) {
      servers.add(Listener.of(starter.start(seat, "127.0.0.1:0", "old-" + seat)));
    }
    String addresses = servers.stream().map(Listener::address).collect(Collectors.joining(","));
    List<?> arguments =
        List.of(
            "call",
            addresses,
            "ticks",
            "--with=count=" + TICKS,
            "--with=every_ms=60",
            "--times",
            CALLS,
            "--concurrency",
            CONCURRENCY,
            "--device=cpu",
            "--json");

    try (Cli call =
        new Cli(
            Cli.java(Main.class, arguments), line -> unread.add(CallLine.parse(line)), _ -> {})) {
      for (int seat = 0; seat < 3; seat++) {
        awaitCallOn("old-" + seat);
        Listener old = servers.get(seat);
        signal.accept(old.cli().process().toHandle());
        old.cli().process().waitFor();
        servers.add(Listener.of(starter.start(seat, old.address(), "new-" + seat)));
        awaitCallOn("new-" + seat);
      }
      assertThat(call.out()).hasLineCount(CALLS);
      unread.drainTo(lines);
      assertThat(call.process().waitFor())
          .isEqualTo(lines.stream().allMatch(CallLine::isOk) ? 0 : 1);
    }
  }

  /// Waits for a call that ends there from now on.
  private void awaitCallOn(String server) throws InterruptedException {
    unread.drainTo(lines);
    do {
      assertThat(lines)
          .as("the calls that have ended before one on %s", server)
          .hasSizeLessThan(CALLS);
      lines.add(unread.take());
    } while (!server.equals(lines.getLast().server()));
  }
}
