package io.tensorrelay.reactive.engine.handshake;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import java.security.NoSuchAlgorithmException;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;

/// What each side says first: the engine's fields, beside those that its [Admission] adds.
///
/// A rank's HELLO has `version`, `rank`, `world`, `engine`, `card`, `transport`, `sendTo` and
/// `receiveFrom` (ranks joined by commas, or `*` for open), `process` (a random name of the
/// process), `salt` (a random i64) and `challenge` (random). The link's epoch is the sum of the
/// salts modulo 2^64, shifted right by 11 without sign. The lower rank is the link's leader, and
/// the higher its follower.
///
/// That of a service has `version`, `engine` (the id), `transport`, `features`, `process`, `salt`
/// and `challenge`, and `service`, which is `client` or `server`. A server answers `STALE` to a
/// HELLO whose `service` is not `client`.
public record Hello(Fields fields) {
  /// The option that, set to `false`, makes engines in one JVM meet as two processes would.
  public static final String DIRECT_OPTION = "direct";

  private static final SecureRandom RANDOM = generator();
  private static final String PROCESS = randomName();

  /// A new one, with a fresh challenge.
  static Hello of(
      Identity self,
      RelaySettings.Placement placement,
      List<String> features,
      Map<String, String> more) {
    boolean direct = !"false".equals(placement.options().get(DIRECT_OPTION));
    Map<String, String> fields = new HashMap<>(more);
    fields.put("version", Integer.toString(Limits.VERSION));
    fields.put("engine", self.name());
    fields.put("transport", placement.transport());
    fields.put("features", String.join(",", features));
    fields.put("process", direct ? PROCESS : randomName());
    fields.put("salt", Long.toString(RANDOM.nextLong()));
    fields.put("challenge", randomName());
    return new Hello(new Fields(fields));
  }

  public static String randomName() {
    return HexFormat.of().toHexDigits(RANDOM.nextLong())
        + HexFormat.of().toHexDigits(RANDOM.nextLong());
  }

  /// Its sender's engine id.
  public String name() {
    return fields.text("engine");
  }

  String transport() {
    return fields.text("transport");
  }

  /// What it can do beyond the first protocol.
  List<String> features() {
    return Fields.list(fields.values().getOrDefault("features", ""));
  }

  /// A random name of its process.
  String process() {
    return fields.text("process");
  }

  /// Its half of the link's epoch.
  long salt() {
    return fields.number("salt");
  }

  /// Seeded here, because the default generator reads a file, which the loop must not do.
  private static SecureRandom generator() {
    try {
      SecureRandom random = SecureRandom.getInstance("DRBG");
      var _ = random.nextLong();
      return random;
    } catch (NoSuchAlgorithmException e) {
      return new SecureRandom();
    }
  }
}
