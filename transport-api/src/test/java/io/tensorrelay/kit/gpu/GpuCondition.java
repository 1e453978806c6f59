package io.tensorrelay.kit.gpu;

import java.util.Optional;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/// Decides for [NeedsGpu]. It asks the driver itself, so that a broken back end cannot skip its own
/// tests.
final class GpuCondition implements ExecutionCondition {
  private static final Optional<String> ABSENCE = UserCuda.whyUnavailable();

  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    if (ABSENCE.isEmpty()) {
      return ConditionEvaluationResult.enabled("there is a GPU");
    }
    if (Boolean.getBoolean("tensorrelay.requireGpu")) {
      throw new IllegalStateException("a GPU is required, and none was found: " + ABSENCE.get());
    }
    return ConditionEvaluationResult.disabled("no GPU: " + ABSENCE.get());
  }
}
