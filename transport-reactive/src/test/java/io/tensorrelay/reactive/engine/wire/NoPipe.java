package io.tensorrelay.reactive.engine.wire;

/// A pipe to nowhere.
public class NoPipe implements Pipe {
  public static final NoPipe INSTANCE = new NoPipe();

  protected NoPipe() {}

  @Override
  public int write(byte[] bytes, int offset, int length) {
    return length;
  }

  @Override
  public void flush() {}

  @Override
  public int read(FrameDecoder decoder) {
    return 0;
  }

  @Override
  public void discard() {}

  @Override
  public boolean isSocket() {
    return false;
  }

  @Override
  public boolean prepareToPark(boolean wantsRoom) {
    return true;
  }

  @Override
  public void unparked() {}

  @Override
  public boolean hasEnded() {
    return true;
  }

  @Override
  public void endOutput(boolean drain) {}

  @Override
  public void close() {}

  @Override
  public void onInput(Runnable action) {}
}
