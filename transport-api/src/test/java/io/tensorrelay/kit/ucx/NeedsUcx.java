package io.tensorrelay.kit.ucx;

import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ExtendWith;

/// Skips tests if UCX does not load, or fails them if the variable `TENSOR_RELAY_REQUIRE_UCX` is 1.
@Target({ElementType.TYPE, ElementType.METHOD})
@Retention(RetentionPolicy.RUNTIME)
@Inherited
@ExtendWith(UcxCondition.class)
public @interface NeedsUcx {}
