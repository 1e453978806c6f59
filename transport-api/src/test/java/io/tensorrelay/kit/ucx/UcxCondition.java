package io.tensorrelay.kit.ucx;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.NetworkProvider;
import java.util.Map;
import java.util.ServiceLoader;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/// Decides for [NeedsUcx].
final class UcxCondition implements ExecutionCondition {
  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    try {
      ServiceLoader.load(NetworkProvider.class).stream()
          .map(ServiceLoader.Provider::get)
          .filter(provider -> provider.name().equals("ucx"))
          .findFirst()
          .orElseThrow(() -> new IllegalStateException("transport-ucx is not on the class path"))
          .load(Map.of());
      return ConditionEvaluationResult.enabled("there is UCX");
    } catch (NativeFailureException e) {
      if ("1".equals(System.getenv("TENSOR_RELAY_REQUIRE_UCX"))) {
        throw new IllegalStateException("UCX is required: " + e.getMessage(), e);
      }
      return ConditionEvaluationResult.disabled(e.getMessage());
    }
  }
}
