package io.tensorrelay.reactive.engine.handshake;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.Map;
import org.junit.jupiter.api.Test;

class SecretTest {
  @Test
  void aProofIsTiedToItsRoleAndItsChallenges() {
    Secret secret = new Secret("sesame");
    Map<String, String> one = Map.of("challenge", "1");
    Map<String, String> two = Map.of("challenge", "2");
    String proof = secret.proof("dialler", one, two);

    assertThat(secret.accepts(proof, "dialler", one, two)).isTrue();
    assertThat(secret.accepts(proof, "listener", one, two)).isFalse();
    assertThat(secret.accepts(proof, "dialler", one, Map.of("challenge", "3"))).isFalse();
    assertThat(secret.accepts("", "dialler", one, two)).isFalse();
  }
}
