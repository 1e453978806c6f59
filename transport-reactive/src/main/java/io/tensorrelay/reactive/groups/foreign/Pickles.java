package io.tensorrelay.reactive.groups.foreign;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.error.MismatchException;
import java.util.HexFormat;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/// The few pickles that a `StatelessProcessGroup` exchanges, as fixed templates. Nothing is ever
/// unpickled: bytes either fit a template or are refused.
final class Pickles {
  static final String SGLANG_MODULE = "sglang.srt.distributed.device_communicators.pynccl_wrapper";
  static final String VLLM_MODULE = "vllm.distributed.device_communicators.pynccl_wrapper";
  static final int ID_BYTES = 128;

  private static final HexFormat HEX = HexFormat.of();
  private static final String MEMO = "94";
  private static final String STOP = "2e";
  private static final String BEFORE_MODULE = text("_ctypes") + text("_unpickle") + "9394";
  private static final String BEFORE_ID = text("ncclUniqueId") + "9394" + "7d94" + "4380";
  private static final String AFTER_ID = MEMO + "8694" + "8694" + "5294" + STOP;

  /// Protocol 4 or 5, and a frame.
  private static final String HEAD = "800[45]95[0-9a-f]{16}";

  private static final Pattern ID =
      Pattern.compile(
          HEAD
              + BEFORE_MODULE
              + "8c[0-9a-f]{2,512}"
              + MEMO
              + BEFORE_ID
              + "([0-9a-f]{256})"
              + AFTER_ID);
  private static final Pattern TEXT =
      Pattern.compile(HEAD + "8c([0-9a-f]{2})([0-9a-f]{0,510})" + MEMO + STOP);

  private Pickles() {}

  static byte[] none() {
    return HEX.parseHex("80044e" + STOP);
  }

  /// A `ncclUniqueId` of this module, which the reader imports.
  static byte[] ofId(String module, byte[] id) {
    return framed(BEFORE_MODULE + text(module) + BEFORE_ID + HEX.formatHex(id) + AFTER_ID);
  }

  static byte[] toId(byte[] pickle) {
    return HEX.parseHex(match(ID, pickle, "an ncclUniqueId of a pynccl_wrapper module").group(1));
  }

  /// A string of under 256 bytes.
  static byte[] ofText(String value) {
    return framed(text(value) + STOP);
  }

  static String toText(byte[] pickle) {
    return new String(HEX.parseHex(match(TEXT, pickle, "a short string").group(2)), UTF_8);
  }

  private static Matcher match(Pattern template, byte[] pickle, String expected) {
    Matcher matcher = template.matcher(pickle.length > 1024 ? "" : HEX.formatHex(pickle));
    if (!matcher.matches()) {
      throw new MismatchException(
          "the peer broadcast a pickle of "
              + pickle.length
              + " bytes that is not "
              + expected
              + ". It may have broadcast something else first, or be a release that pickles another class");
    }
    return matcher;
  }

  private static String text(String value) {
    byte[] bytes = value.getBytes(UTF_8);
    return "8c" + HEX.toHexDigits((byte) bytes.length) + HEX.formatHex(bytes) + MEMO;
  }

  private static byte[] framed(String body) {
    return HEX.parseHex("800495" + HEX.toHexDigits(Long.reverseBytes(body.length() / 2)) + body);
  }
}
