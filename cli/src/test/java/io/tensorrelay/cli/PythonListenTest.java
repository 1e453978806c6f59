package io.tensorrelay.cli;

import io.tensorrelay.kit.python.NeedsTorch;
import org.junit.jupiter.api.Tag;

@NeedsTorch
@Tag("slow")
class PythonListenTest extends ListenSuite {
  PythonListenTest() {
    super(Listener.Language.PYTHON);
  }
}
