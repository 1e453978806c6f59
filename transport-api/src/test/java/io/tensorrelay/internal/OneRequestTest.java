package io.tensorrelay.internal;

import java.lang.foreign.Arena;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.Message;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import org.junit.jupiter.api.Test;
import static org.assertj.core.api.Assertions.assertThat;
class OneRequestTest {
  @Test
  void aSubscriberThatACloseHasOvertakenHearsNothing() {
    Arena arena = Arena.ofShared();
    Tensor tensor = Tensor.wrap(arena.allocate(1), DType.UINT8, Shape.of(1), arena::close);
    OneRequest request = new OneRequest(Message.of(tensor));
    request.close();
    tensor.close();

    assertThat(request.collectList().toFuture()).isNotDone();
  }
}
