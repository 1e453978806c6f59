/// Reads and writes safetensors files a tensor at a time. Every call here blocks.
package io.tensorrelay.reactive.safetensors;
