package io.tensorrelay.reactive.weights;

import io.tensorrelay.tensor.TensorSpec;
import java.net.URI;
import java.util.List;

/// What a push would do.
///
/// @param deviceBytes the GPU memory that the buckets would take
/// @param requests in order, as if each server had one GPU
public record PushPlan(List<Bucket> buckets, long deviceBytes, List<Request> requests) {
  /// The tensors of one update request, in the order of their broadcasts.
  public record Bucket(List<TensorSpec> tensors, long bytes) {}

  /// An HTTP request, whose body is JSON or empty.
  public record Request(String method, URI uri, String body) {}
}
