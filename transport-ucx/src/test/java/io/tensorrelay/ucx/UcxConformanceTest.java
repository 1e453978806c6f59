package io.tensorrelay.ucx;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.kit.Conformance;
import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.ucx.NeedsUcx;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/// The ranks meet on loopback, so this runs over UCX's own TCP there.
@NeedsUcx
@Tag("slow")
class UcxConformanceTest extends Conformance {
  UcxConformanceTest() {
    super(Subject.onHost("ucx"));
  }

  @Test
  void aBadOptionIsNamed() {
    RelayBuilder builder =
        Relay.builder().rank(0).worldSize(1).option(RelayBuilder.UCX_TAKES_GPU, "yes");
    assertThatThrownBy(() -> builder.connect().block())
        .hasMessageContaining("ucx.takesGpu must be true or false, not 'yes'");
  }
}
