package io.tensorrelay.cli;

import io.tensorrelay.reactive.safetensors.Manifest;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.scheduler.Schedulers;

/// Shows a bar on standard error if that is a terminal, and a summary on standard output.
final class Progress implements AutoCloseable {
  private static final int WIDTH = 24;
  private static final String CLEAR_LINE = "\r\033[K";

  private final int tensors;
  private final long total;
  private final long start = System.nanoTime();
  private final AtomicLong done = new AtomicLong();

  // Drawn from another thread, because a terminal can block its writer.
  private final Disposable drawing;
  private boolean drawn;

  Progress(Manifest manifest) {
    this.tensors = manifest.tensors().size();
    this.total = manifest.byteSize();
    this.drawing = isTerminal() ? startDrawing() : Disposables.disposed();
  }

  /// `System.console()` speaks only for standard input and output together.
  private static boolean isTerminal() {
    try {
      String device = Files.readSymbolicLink(Path.of("/proc/self/fd/2")).toString();
      return device.matches("/dev/(pts/|tty|console).*");
    } catch (IOException e) {
      return false;
    }
  }

  private Disposable startDrawing() {
    return Schedulers.boundedElastic()
        .schedulePeriodically(this::draw, 0, 100, TimeUnit.MILLISECONDS);
  }

  void advance(long bytes) {
    done.addAndGet(bytes);
  }

  void advanceTo(long bytes) {
    done.set(bytes);
  }

  private synchronized void draw() {
    if (drawing.isDisposed()) {
      return;
    }
    long bytes = done.get();
    double share = total == 0 ? 1 : (double) bytes / total;
    int filled = (int) (share * WIDTH);
    System.err.printf(
        "%s[%s%s] %3d%%  %s of %s  %s/s",
        CLEAR_LINE,
        "#".repeat(filled),
        "-".repeat(WIDTH - filled),
        (int) (share * 100),
        Units.bytes(bytes),
        Units.bytes(total),
        Units.bytes(Math.round(bytes / seconds())));
    drawn = true;
  }

  void finish(String verb, String transport) {
    if (!drawing.isDisposed()) {
      draw();
    }
    close();
    System.out.printf(
        Locale.ROOT,
        "%s %d tensor%s, %s, in %.2f s (%s/s) over %s%n",
        verb,
        tensors,
        tensors == 1 ? "" : "s",
        Units.bytes(total),
        seconds(),
        Units.bytes(Math.round(total / seconds())),
        transport);
  }

  private double seconds() {
    return Math.max(1, System.nanoTime() - start) / 1e9;
  }

  @Override
  public synchronized void close() {
    drawing.dispose();
    if (drawn) {
      System.err.println();
      drawn = false;
    }
  }
}
