package io.tensorrelay.ucx;

import io.tensorrelay.kit.Conformance;
import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.ucx.NeedsUcx;
import org.junit.jupiter.api.Tag;

/// The ranks meet on loopback, so this runs over UCX's own TCP there.
@NeedsUcx
@Tag("slow")
class UcxConformanceTest extends Conformance {
  UcxConformanceTest() {
    super(Subject.onHost("ucx"));
  }
}
