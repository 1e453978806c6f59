package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Metric;
import java.io.StringWriter;
import java.util.List;
import tools.jackson.core.JsonGenerator;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.json.JsonFactory;

/// A run's results, for programs. A figure that was not measured is left out.
final class Json {
  private Json() {}

  static String of(List<Row> rows, Results results, List<Verdict> verdicts) {
    StringWriter text = new StringWriter();
    try (JsonGenerator json = new JsonFactory().createGenerator(ObjectWriteContext.empty(), text)) {
      json.writeStartObject().writeArrayPropertyStart("rows");
      for (Row row : rows) {
        json.writeStartObject().writeStringProperty("name", row.name());
        json.writeNumberProperty("bytes", row.plan().transferBytes())
            .writeArrayPropertyStart("contenders");
        row.entries().forEach(entry -> write(json, row, entry, results));
        json.writeEndArray().writeEndObject();
      }
      json.writeEndArray().writeArrayPropertyStart("targets");
      for (Verdict each : verdicts) {
        json.writeStartObject()
            .writeStringProperty("row", each.row())
            .writeStringProperty("quantity", each.quantity());
        write(json, "measured", each.measured());
        json.writeStringProperty("relation", each.relation());
        write(json, "bound", each.bound());
        json.writeStringProperty("outcome", each.outcome()).writeEndObject();
      }
      json.writeEndArray().writeEndObject();
    }
    return text.toString();
  }

  private static void write(JsonGenerator json, Row row, Entry entry, Results results) {
    json.writeStartObject().writeStringProperty("name", entry.label());
    json.writeNumberProperty("rounds", results.rounds(entry));
    String problem = results.problem(entry);
    if (problem != null) {
      json.writeStringProperty("problem", problem);
    }
    for (Metric metric : Metric.values()) {
      write(json, metric.toString(), results.median(entry, metric));
    }
    write(json, "spread", results.spread(entry, Metric.PER_SECOND));
    if (!entry.label().equals(Entry.OURS)) {
      write(json, "p50_ratio", results.ratio(row, entry, Metric.P50_US));
      write(json, "throughput_ratio", results.ratio(row, entry, Metric.PER_SECOND));
    }
    json.writeEndObject();
  }

  private static void write(JsonGenerator json, String name, double value) {
    if (Double.isFinite(value)) {
      json.writeNumberProperty(name, value);
    }
  }
}
