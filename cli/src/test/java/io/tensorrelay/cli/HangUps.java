package io.tensorrelay.cli;

import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/// Follows clients' hang-ups through the logs of the server and its stages.
final class HangUps {
  private static final List<String> PROCESSES = List.of("server", "head", "decoder");
  private static final Pattern STOPPED = Pattern.compile("The (\\w+) stopped request ([0-9]+)-");

  private record Stop(String process, int port) {}

  private final Set<Integer> ports = ConcurrentHashMap.newKeySet();
  private final Set<Stop> stops = ConcurrentHashMap.newKeySet();

  /// Takes a line of a log, and passes on what is neither a request's end nor mere information.
  void read(String line) {
    Matcher stop = STOPPED.matcher(line);
    if (stop.find()) {
      stops.add(new Stop(stop.group(1), Integer.parseInt(stop.group(2))));
    } else if (!line.contains(" INFO ")) {
      System.err.println(line);
    }
  }

  /// `answered` says that it has had a token, so that every stage is known to run its request.
  void hangUp(EventClient client, boolean answered) throws IOException {
    if (answered) {
      ports.add(client.port());
    }
    client.close();
  }

  void clear() {
    ports.clear();
    stops.clear();
  }

  boolean areAllLogged() {
    return ports.stream()
        .allMatch(
            port -> PROCESSES.stream().allMatch(name -> stops.contains(new Stop(name, port))));
  }
}
