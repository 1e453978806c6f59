package io.tensorrelay.cli;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/// Times clients' hang-ups by the logs of the server and its stages, which share this host's clock.
final class HangUps {
  private static final List<String> PROCESSES = List.of("server", "head", "decoder");
  private static final Pattern STOPPED =
      Pattern.compile("The (\\w+) stopped request ([0-9]+)-\\S+ at (\\S+)");

  private record HangUp(int port, Instant at, boolean answered) {}

  private record Stop(String process, int port) {}

  private final Map<Integer, HangUp> hangUps = new ConcurrentHashMap<>();
  private final Map<Stop, Instant> stops = new ConcurrentHashMap<>();

  /// Takes a line of a log, and passes on what is neither a request's end nor mere information.
  void read(String line) {
    Matcher stop = STOPPED.matcher(line);
    if (stop.find()) {
      stops.put(
          new Stop(stop.group(1), Integer.parseInt(stop.group(2))), Instant.parse(stop.group(3)));
    } else if (!line.contains(" INFO ")) {
      System.err.println(line);
    }
  }

  /// `answered` says that it has had a token, so that every stage is known to run its request.
  void hangUp(EventClient client, boolean answered) throws IOException {
    hangUps.put(client.port(), new HangUp(client.port(), Instant.now(), answered));
    client.close();
  }

  void clear() {
    hangUps.clear();
    stops.clear();
  }

  boolean areAllLogged() {
    return hangUps.values().stream()
        .filter(HangUp::answered)
        .allMatch(one ->
            PROCESSES.stream().allMatch(name -> stops.containsKey(new Stop(name, one.port()))));
  }

  @Override
  public String toString() {
    StringBuilder text = new StringBuilder("ms from a hang-up until the request had stopped");
    for (boolean answered : List.of(true, false)) {
      String when = answered ? "" : ", if it came before the first token";
      for (String process : PROCESSES) {
        text.append(figures("in the " + process + when, List.of(process), answered));
      }
      text.append(figures("everywhere" + when, PROCESSES, answered));
    }
    return text.toString();
  }

  /// A request that was cancelled before it reached a process has no line in that log.
  private String figures(String where, List<String> processes, boolean answered) {
    double[] millis =
        hangUps.values().stream()
            .filter(one -> one.answered() == answered)
            .flatMap(one ->
                processes.stream()
                    .map(name -> stops.get(new Stop(name, one.port())))
                    .filter(at -> at != null && at.isAfter(one.at()))
                    .max(Instant::compareTo)
                    .map(at -> Duration.between(one.at(), at))
                    .stream())
            .mapToDouble(time -> time.toNanos() / 1e6)
            .sorted()
            .toArray();
    int count = millis.length;
    return count == 0
        ? ""
        : String.format(
            Locale.ROOT,
            "%n  median %6.1f, p99 %6.1f, worst %6.1f of %3d %s",
            millis[count / 2],
            millis[Math.ceilDiv(count * 99, 100) - 1],
            millis[count - 1],
            count,
            where);
  }
}
