package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Sizes;
import io.tensorrelay.benchmarks.peers.Peer;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.DoubleSummaryStatistics;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.stream.Stream;

/// Lines against size on logarithmic axes, in panels side by side.
final class Chart {
  private static final int WIDTH = 420;
  private static final int HEIGHT = 280;
  private static final int LEFT = 70;
  private static final int TOP = 30;
  private static final int PLOT_WIDTH = 325;
  private static final int PLOT_HEIGHT = 215;
  private static final int HEAD = 56;
  private static final List<Long> TICKS =
      List.of(128L, 4L << 10, 64L << 10, 1L << 20, 16L << 20, 1L << 30);

  /// Told apart with any colour vision.
  private static final List<String> COLOURS =
      List.of("#0072b2", "#555555", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9");

  private record Line(String label, boolean dashed) {}

  private final String title;
  private final Map<String, Map<Line, Map<Long, Double>>> panels = new LinkedHashMap<>();
  private final List<String> labels =
      Stream.concat(
              Stream.of(Entry.OURS, Entry.FLOOR),
              Stream.of(Peer.Kind.values()).map(Peer.Kind::title))
          .toList();
  private final StringBuilder svg = new StringBuilder();

  Chart(String title) {
    this.title = title;
  }

  void add(String panel, String label, boolean dashed, long bytes, double value) {
    panels
        .computeIfAbsent(panel, _ -> new LinkedHashMap<>())
        .computeIfAbsent(new Line(label, dashed), _ -> new TreeMap<>())
        .put(bytes, value);
  }

  String toSvg() {
    panels
        .values()
        .removeIf(lines -> lines.values().stream().allMatch(points -> points.size() < 2));
    int height = HEAD + HEIGHT * Math.ceilDiv(panels.size(), 2);
    svg.setLength(0);
    emit("<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d'", 2 * WIDTH, height);
    emit(" font-family='sans-serif' font-size='11' fill='#222'>");
    emit("<rect width='100%%' height='100%%' fill='#fff'/>");
    emit("<text x='16' y='22' font-size='14' font-weight='bold'>%s</text>", title);
    legend();
    int index = 0;
    for (var panel : panels.entrySet()) {
      emit(
          "<g transform='translate(%d %d)'>",
          index % 2 * WIDTH + LEFT, HEAD + index / 2 * HEIGHT + TOP);
      panel(panel.getKey(), panel.getValue());
      emit("</g>");
      index++;
    }
    emit("</svg>");
    return svg.toString();
  }

  private void legend() {
    int x = 16;
    for (String label : labels) {
      if (panels.values().stream()
          .flatMap(lines -> lines.keySet().stream())
          .anyMatch(line -> line.label().equals(label))) {
        emit("<rect x='%d' y='39' width='14' height='4' fill='%s'/>", x, colour(label));
        emit("<text x='%d' y='45'>%s</text>", x + 18, label);
        x += 34 + 6 * label.length();
      }
    }
  }

  private void panel(String name, Map<Line, Map<Long, Double>> lines) {
    DoubleSummaryStatistics range =
        lines.values().stream()
            .flatMap(points -> points.values().stream())
            .mapToDouble(Math::log10)
            .summaryStatistics();
    int low = (int) Math.floor(range.getMin());
    int high = (int) Math.floor(range.getMax()) + 1;
    double decade = (double) PLOT_HEIGHT / (high - low);
    emit("<text y='-10' font-size='12' font-weight='bold'>%s</text>", name);
    for (int power = low; power <= high; power++) {
      double y = (high - power) * decade;
      emit("<path d='M0 %.1fh%d' stroke='#ddd'/>", y, PLOT_WIDTH);
      String value = BigDecimal.ONE.scaleByPowerOfTen(power).toPlainString();
      emit("<text x='-8' y='%.1f' text-anchor='end'>%s</text>", y + 4, value);
    }
    for (long bytes : TICKS) {
      emit(
          "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>",
          x(bytes), PLOT_HEIGHT + 16, Sizes.format(bytes));
    }
    // TensorRelay is drawn last, on top.
    for (var line : new ArrayList<>(lines.entrySet()).reversed()) {
      StringJoiner points = new StringJoiner(" ");
      line.getValue()
          .forEach((bytes, value) ->
              points.add(
                  String.format(
                      Locale.ROOT, "%.1f,%.1f", x(bytes), (high - Math.log10(value)) * decade)));
      String label = line.getKey().label();
      emit(
          "<polyline points='%s' fill='none' stroke='%s' stroke-width='%s'%s/>",
          points,
          colour(label),
          label.equals(Entry.OURS) ? "2.5" : "1.5",
          line.getKey().dashed() ? " stroke-dasharray='5 3'" : "");
    }
  }

  private static double x(long bytes) {
    double first = (double) TICKS.getFirst();
    return PLOT_WIDTH * Math.log(bytes / first) / Math.log(TICKS.getLast() / first);
  }

  private String colour(String label) {
    return COLOURS.get(labels.indexOf(label));
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not on the class path.
  private void emit(String format, Object... arguments) {
    svg.append(String.format(Locale.ROOT, format, arguments)).append('\n');
  }
}
