package io.tensorrelay.kit.python;

import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/// Decides for [NeedsTorch]. It only looks for the package, because importing it takes seconds.
final class TorchCondition implements ExecutionCondition {
  private static final String PROBE =
      "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)";
  private static final Optional<String> ABSENCE = whyUnavailable(Python.executable());

  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    if (ABSENCE.isEmpty()) {
      return ConditionEvaluationResult.enabled("there is PyTorch");
    }
    String why = ABSENCE.get() + "; set TENSOR_RELAY_PYTHON to a Python that has it";
    if ("1".equals(System.getenv("TENSOR_RELAY_REQUIRE_TORCH"))) {
      throw new IllegalStateException("PyTorch is required, and " + why);
    }
    return ConditionEvaluationResult.disabled("no PyTorch: " + why);
  }

  private static Optional<String> whyUnavailable(String python) {
    try {
      Process probe =
          new ProcessBuilder(python, "-c", PROBE)
              .redirectOutput(Redirect.DISCARD)
              .redirectError(Redirect.DISCARD)
              .start();
      if (!probe.waitFor(30, TimeUnit.SECONDS)) {
        probe.destroyForcibly();
        return Optional.of(python + " did not answer");
      }
      return probe.exitValue() == 0 ? Optional.empty() : Optional.of(python + " cannot find torch");
    } catch (IOException e) {
      return Optional.of(python + " did not start");
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return Optional.of("the search was interrupted");
    }
  }
}
