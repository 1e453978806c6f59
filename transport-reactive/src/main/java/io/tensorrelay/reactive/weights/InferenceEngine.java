package io.tensorrelay.reactive.weights;

/// The software that the servers run.
public enum InferenceEngine {
  SGLANG,
  /// Needs `VLLM_SERVER_DEV_MODE=1` and `--weight-transfer-config '{"backend":"nccl"}'`, or with
  /// [WeightPush#plugin] the back end `tensor_relay`.
  VLLM
}
