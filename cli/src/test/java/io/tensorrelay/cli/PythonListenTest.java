package io.tensorrelay.cli;

import org.junit.jupiter.api.Tag;
import io.tensorrelay.kit.python.NeedsTorch;

@NeedsTorch
@Tag("slow")
class PythonListenTest extends ListenSuite {
  PythonListenTest() {
    super(Listener.Language.PYTHON);
  }
}
