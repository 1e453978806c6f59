/// Serves a model in ONNX Runtime from a batched route, without copying its tensors.
@NullMarked
package io.tensorrelay.samples.onnx;

import org.jspecify.annotations.NullMarked;
