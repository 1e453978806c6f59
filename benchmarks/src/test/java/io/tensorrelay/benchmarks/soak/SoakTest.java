package io.tensorrelay.benchmarks.soak;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Tag("slow")
class SoakTest {
  private final StringWriter out = new StringWriter();
  private final StringWriter err = new StringWriter();

  private int soak(Class<?> worker, String arguments) {
    return Soak.commandLine(worker)
        .setOut(new PrintWriter(out))
        .setErr(new PrintWriter(err))
        .execute(arguments.split(" ", -1));
  }

  private long count(String name) {
    Matcher number = Pattern.compile("\"" + name + "\":([0-9]+)").matcher(out.toString());
    assertThat(number.find()).as("%s in %s", name, out).isTrue();
    return Long.parseLong(number.group(1));
  }

  @Test
  @Timeout(120)
  void aShortSoakOnShmIsClean() {
    assertClean("shm");
  }

  @Test
  @Timeout(120)
  void aShortSoakOnTcpIsClean() {
    assertClean("tcp");
  }

  private void assertClean(String transport) {
    int exit =
        soak(Worker.class, "--transport " + transport + " --operations 20000 --seed 7 --json");

    assertThat(exit).as("%s%s", out, err).isZero();
    assertThat(count("operations")).isEqualTo(20_000);
    assertThat(count("delivered")).isGreaterThanOrEqualTo(10_000);
    assertThat(count("cancelled")).isGreaterThanOrEqualTo(2_000);
    assertThat(count("timed_out")).isPositive();
    assertThat(count("kills")).isEqualTo(2);
    assertThat(count("descriptors")).isPositive();
    assertThat(count("native_bytes")).isPositive();
  }

  @Test
  @Timeout(120)
  void plantedFaultsAreReported() {
    int exit = soak(FaultyWorker.class, "--operations 1000 --patience 2 --json");

    assertThat(exit).isEqualTo(1);
    assertThat(List.of(count("wrong"), count("hung"), count("leaked")))
        .allMatch(count -> count > 0);
    assertThat(err.toString())
        .contains(
            "differs at byte",
            "hung: rank 0: get",
            "leaked: rank 0: it holds",
            "leaked: heap_bytes grew");
  }

  @Test
  void theLedgerFindsDuplicatesLossesAndFalseErrors() {
    List<String> complaints = new ArrayList<>();
    Ledger ledger = new Ledger(complaints::add);

    ledger.onSent(
        "10 "
            + Outcome.CONFIRMED.letter()
            + Outcome.CONFIRMED.letter()
            + Outcome.FAILED_UNSENT.letter());
    ledger.onArrived("10 12 10 ");
    ledger.reconcile();

    assertThat(complaints)
        .satisfiesExactly(
            text -> assertThat(text).contains("10 arrived twice"),
            text -> assertThat(text).contains("11 completed"),
            text -> assertThat(text).contains("12 arrived, though"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"--transport udp", "--operations 0", "--kills -1", "--device moon"})
  void badUsageExitsWithTwo(String arguments) {
    assertThat(soak(Worker.class, arguments)).isEqualTo(2);
    assertThat(err.toString()).startsWith("tensor-relay: ");
  }
}
