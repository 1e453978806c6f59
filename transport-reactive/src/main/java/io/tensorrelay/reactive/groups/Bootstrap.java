package io.tensorrelay.reactive.groups;

import static java.util.stream.Collectors.toUnmodifiableSet;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.spi.CollectiveLibrary;
import java.util.Base64;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;

/// What the linked ranks of a new group tell each other before they make its communicator.
final class Bootstrap {
  private static final int TERMS = 0;
  private static final int LIBRARY_ID = 1;
  private static final int DEVICE = 2;
  private static final int FEATURES = 3;
  private static final String ROLL_CALL = "meet";

  private final int ownRank;
  private final List<String> said;

  private Bootstrap(int ownRank, List<String> said) {
    this.ownRank = ownRank;
    this.said = said;
  }

  /// Blocks until all have greeted, and throws if they disagree on the group's terms.
  static Bootstrap exchange(GroupResources resources, Attempt attempt) {
    var settings = resources.settings();
    CollectiveLibrary library = resources.groupBackend().library();
    byte[] id = library != null && settings.rank() == 0 ? library.newId() : new byte[0];
    String own =
        String.join(
            "\n",
            resources.groupBackend().version() + (settings.checked() ? ", checked" : ", unchecked"),
            Base64.getEncoder().encodeToString(id),
            library == null ? "" : library.deviceId(),
            ROLL_CALL);
    List<Integer> everyone = IntStream.range(0, settings.size()).boxed().toList();
    Bootstrap bootstrap =
        new Bootstrap(
            settings.rank(),
            attempt.await(
                Exchange.among(resources.relay(), everyone, "hello", own),
                () -> "not every rank has greeted it"));
    bootstrap.checkTerms(settings.name());
    return bootstrap;
  }

  private void checkTerms(String group) {
    for (int rank = 0; rank < said.size(); rank++) {
      if (!isSame(rank, TERMS)) {
        throw new MismatchException(
            "the ranks of group '%s' disagree: rank %d has %s, but rank %d has %s"
                .formatted(
                    group,
                    ownRank,
                    line(ownRank, TERMS),
                    rank,
                    Limits.printable(line(rank, TERMS))));
      }
    }
  }

  /// Rank 0's id for the communicator.
  byte[] libraryId() {
    return Base64.getDecoder().decode(line(0, LIBRARY_ID));
  }

  /// The other ranks on this rank's GPU.
  Set<Integer> sharers() {
    return IntStream.range(0, said.size())
        .filter(rank -> rank != ownRank && isSame(rank, DEVICE))
        .boxed()
        .collect(toUnmodifiableSet());
  }

  /// Whether every rank knows the notices `meet` and `met`.
  boolean allAnswerRollCalls() {
    return IntStream.range(0, said.size())
        .allMatch(rank -> List.of(line(rank, FEATURES).split(" ", -1)).contains(ROLL_CALL));
  }

  private boolean isSame(int rank, int index) {
    return line(rank, index).equals(line(ownRank, index));
  }

  private String line(int rank, int index) {
    return said.get(rank).lines().skip(index).findFirst().orElse("");
  }
}
