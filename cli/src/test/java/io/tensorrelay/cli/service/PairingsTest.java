package io.tensorrelay.cli.service;

import io.tensorrelay.kit.python.NeedsTorch;
import io.tensorrelay.kit.ucx.NeedsUcx;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Tag;

class PairingsTest {
  @Nested
  class JavaToJavaOverShm extends PairingSuite {
    JavaToJavaOverShm() {
      super(Language.JAVA, Language.JAVA, "shm", "cpu");
    }
  }

  @Nested
  @Tag("slow")
  class JavaToJavaOverTcp extends PairingSuite {
    JavaToJavaOverTcp() {
      super(Language.JAVA, Language.JAVA, "tcp", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @Tag("slow")
  class JavaToPythonOverShm extends PairingSuite {
    JavaToPythonOverShm() {
      super(Language.JAVA, Language.PYTHON, "shm", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @Tag("slow")
  class JavaToPythonOverTcp extends PairingSuite {
    JavaToPythonOverTcp() {
      super(Language.JAVA, Language.PYTHON, "tcp", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @Tag("slow")
  class PythonToJavaOverShm extends PairingSuite {
    PythonToJavaOverShm() {
      super(Language.PYTHON, Language.JAVA, "shm", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @Tag("slow")
  class PythonToJavaOverTcp extends PairingSuite {
    PythonToJavaOverTcp() {
      super(Language.PYTHON, Language.JAVA, "tcp", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @Tag("slow")
  class PythonToPythonOverShm extends PairingSuite {
    PythonToPythonOverShm() {
      super(Language.PYTHON, Language.PYTHON, "shm", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @Tag("slow")
  class PythonToPythonOverTcp extends PairingSuite {
    PythonToPythonOverTcp() {
      super(Language.PYTHON, Language.PYTHON, "tcp", "cpu");
    }
  }

  @Nested
  @NeedsTorch
  @NeedsUcx
  @Tag("slow")
  class PythonToJavaOverUcx extends PairingSuite {
    PythonToJavaOverUcx() {
      super(Language.PYTHON, Language.JAVA, "ucx", "cpu");
    }
  }
}
