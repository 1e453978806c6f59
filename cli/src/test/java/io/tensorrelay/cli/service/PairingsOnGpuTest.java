package io.tensorrelay.cli.service;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.python.NeedsTorch;
import org.junit.jupiter.api.Nested;

@NeedsGpu
class PairingsOnGpuTest {
  @Nested
  class JavaToJavaOverAuto extends PairingSuite {
    JavaToJavaOverAuto() {
      super(Language.JAVA, Language.JAVA, "auto", "cuda:0");
    }
  }

  @Nested
  class JavaToJavaOverCudaIpc extends PairingSuite {
    JavaToJavaOverCudaIpc() {
      super(Language.JAVA, Language.JAVA, "cuda-ipc", "cuda:0");
    }
  }

  @Nested
  class JavaToJavaOverTcp extends PairingSuite {
    JavaToJavaOverTcp() {
      super(Language.JAVA, Language.JAVA, "tcp", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class JavaToPythonOverAuto extends PairingSuite {
    JavaToPythonOverAuto() {
      super(Language.JAVA, Language.PYTHON, "auto", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class JavaToPythonOverCudaIpc extends PairingSuite {
    JavaToPythonOverCudaIpc() {
      super(Language.JAVA, Language.PYTHON, "cuda-ipc", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class JavaToPythonOverTcp extends PairingSuite {
    JavaToPythonOverTcp() {
      super(Language.JAVA, Language.PYTHON, "tcp", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class PythonToJavaOverAuto extends PairingSuite {
    PythonToJavaOverAuto() {
      super(Language.PYTHON, Language.JAVA, "auto", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class PythonToJavaOverCudaIpc extends PairingSuite {
    PythonToJavaOverCudaIpc() {
      super(Language.PYTHON, Language.JAVA, "cuda-ipc", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class PythonToJavaOverTcp extends PairingSuite {
    PythonToJavaOverTcp() {
      super(Language.PYTHON, Language.JAVA, "tcp", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class PythonToPythonOverAuto extends PairingSuite {
    PythonToPythonOverAuto() {
      super(Language.PYTHON, Language.PYTHON, "auto", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class PythonToPythonOverCudaIpc extends PairingSuite {
    PythonToPythonOverCudaIpc() {
      super(Language.PYTHON, Language.PYTHON, "cuda-ipc", "cuda:0");
    }
  }

  @Nested
  @NeedsTorch
  class PythonToPythonOverTcp extends PairingSuite {
    PythonToPythonOverTcp() {
      super(Language.PYTHON, Language.PYTHON, "tcp", "cuda:0");
    }
  }
}
