package io.tensorrelay.reactive.conformance;

import io.tensorrelay.kit.group.GroupConformance;
import io.tensorrelay.reactive.model.ModelCollectives;
import org.junit.jupiter.api.Tag;

/// The engine's path for devices, on a back end that is added by name, as another vendor's would
/// be.
@Tag("slow")
class ModelGroupTest extends GroupConformance {
  ModelGroupTest() {
    super(ModelCollectives::use);
  }
}
