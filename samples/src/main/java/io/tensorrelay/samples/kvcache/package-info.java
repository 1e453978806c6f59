/// Hands paged KV caches from a prefill process to a decode process, layer by layer.
package io.tensorrelay.samples.kvcache;
