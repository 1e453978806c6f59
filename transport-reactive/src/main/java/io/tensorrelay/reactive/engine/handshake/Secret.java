package io.tensorrelay.reactive.engine.handshake;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.jspecify.annotations.Nullable;

/// Proves knowledge of the shared secret, without showing it.
///
/// A proof covers both HELLOs, each of which holds a fresh challenge, and says which side made it.
/// So it cannot be replayed, or sent back to its maker.
///
/// A proof is empty without a secret. With one it is HMAC-SHA256 over these `str`s: the role
/// (`dialler` or `listener`), then for the dialler's HELLO and the listener's, the number of fields
/// in decimal and each name and value in order of name. The dialler's includes `target`, `lost` and
/// `run`.
final class Secret {
  private static final String ALGORITHM = "HmacSHA256";

  private final @Nullable SecretKeySpec key;

  Secret(@Nullable String text) {
    this.key =
        text == null ? null : new SecretKeySpec(text.getBytes(StandardCharsets.UTF_8), ALGORITHM);
  }

  /// The proof of the side with this role. It is empty without a secret.
  String proof(String role, Map<String, String> dialler, Map<String, String> listener) {
    if (key == null) {
      return "";
    }
    try {
      Mac mac = Mac.getInstance(ALGORITHM);
      mac.init(key);
      update(mac, role);
      for (Map<String, String> hello : List.of(dialler, listener)) {
        update(mac, Integer.toString(hello.size()));
        new TreeMap<>(hello)
            .forEach((name, value) -> {
              update(mac, name);
              update(mac, value);
            });
      }
      return HexFormat.of().formatHex(mac.doFinal());
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException("every Java runtime has " + ALGORITHM, e);
    }
  }

  boolean accepts(
      String proof, String role, Map<String, String> dialler, Map<String, String> listener) {
    return MessageDigest.isEqual(
        proof.getBytes(StandardCharsets.UTF_8),
        proof(role, dialler, listener).getBytes(StandardCharsets.UTF_8));
  }

  private static void update(Mac mac, String text) {
    byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
    mac.update(
        ByteBuffer.allocate(Integer.BYTES)
            .order(ByteOrder.LITTLE_ENDIAN)
            .putInt(bytes.length)
            .array());
    mac.update(bytes);
  }
}
