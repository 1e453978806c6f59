package io.tensorrelay.spring;

import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;

/// Has Boot report a [SetupException] in a few lines, in place of a stack trace.
final class SetupFailureAnalyzer extends AbstractFailureAnalyzer<SetupException> {
  @Override
  protected FailureAnalysis analyze(Throwable failure, SetupException cause) {
    return new FailureAnalysis(
        cause.getMessage(), "Correct this part of the application's TensorRelay set-up.", cause);
  }
}
