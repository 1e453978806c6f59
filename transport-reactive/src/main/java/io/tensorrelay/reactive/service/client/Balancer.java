package io.tensorrelay.reactive.service.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/// Chooses the server for a call. For the loop.
///
/// For an affinity key, a client takes the server with the greatest SHA-256 of the key, a line feed
/// and `IP:PORT` (`[IP]:PORT` for IPv6, compressed), in UTF-8.
final class Balancer {
  private final MessageDigest digest = newDigest();
  private int next;

  /// The best that is ready and has not refused the call, or null.
  @Nullable ServerLink choose(
      List<Endpoint> endpoints, @Nullable String affinity, Set<Object> refusals) {
    ServerLink best = null;
    byte[] bestScore = {};
    int start = next;
    for (int i = 0; i < endpoints.size(); i++) {
      int index = (start + i) % endpoints.size();
      ServerLink server = endpoints.get(index).ready();
      if (server == null || refusals.contains(server.period())) {
        continue;
      }
      if (affinity != null) {
        // A key moves only when its own server leaves, or one comes that scores higher.
        byte[] score =
            digest.digest((affinity + "\n" + endpoints.get(index).name()).getBytes(UTF_8));
        if (Arrays.compareUnsigned(score, bestScore) > 0) {
          best = server;
          bestScore = score;
        }
      } else if (best == null || server.calls() < best.calls()) {
        best = server;
        // Ties go round.
        next = index + 1;
      }
    }
    return best;
  }

  private static MessageDigest newDigest() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException("every Java runtime has SHA-256", e);
    }
  }
}
