package io.tensorrelay.cli;

class JavaListenTest extends ListenSuite {
  JavaListenTest() {
    super(Listener.Language.JAVA);
  }
}
