package io.tensorrelay.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import org.junit.jupiter.api.Test;

class OneRequestTest {
  @Test
  void aSubscriberThatACloseHasOvertakenHearsNothing() {

    Tensor tensor = Tensor.wrap(Arena.global().allocate(1), DType.UINT8, Shape.of(1));
    OneRequest request = new OneRequest(Message.of(tensor));
    request.close();
    tensor.close();

    assertThat(request.collectList().toFuture()).isNotDone();
  }
}
