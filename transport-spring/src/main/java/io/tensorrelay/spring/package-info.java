/// The Spring Boot starter. Properties under `tensorrelay` make a server and clients, and
/// [io.tensorrelay.spring.TensorRoute] makes routes.
@NullMarked
package io.tensorrelay.spring;

import org.jspecify.annotations.NullMarked;
