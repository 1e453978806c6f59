package io.tensorrelay.reactive.ranks.store;

import static org.assertj.core.api.Assertions.assertThat;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import io.netty.channel.embedded.EmbeddedChannel;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/// Drives the server with raw bytes, for what the Java client never sends.
class ServerSessionTest {
  private static final byte[] KEY = {'k'};

  private final Table table = new Table(1 << 20);

  private EmbeddedChannel connect() {
    EmbeddedChannel channel = new EmbeddedChannel();
    channel.pipeline().addFirst(new ServerSession(channel, table));
    assertThat(send(channel, "00cef7853c")).isEmpty();
    return channel;
  }

  private static String hex(Request request) {
    ByteBuf bytes = Unpooled.buffer();
    request.writeTo(bytes);
    return ByteBufUtil.hexDump(bytes);
  }

  private static String send(EmbeddedChannel channel, String hex) {
    channel.writeInbound(Unpooled.wrappedBuffer(HexFormat.of().parseHex(hex)));
    StringBuilder replies = new StringBuilder();
    for (ByteBuf reply = channel.readOutbound(); reply != null; reply = channel.readOutbound()) {
      replies.append(ByteBufUtil.hexDump(reply));
    }
    return replies.toString();
  }

  @Test
  void answersPyTorchsOpeningOneByteAtATime() {
    EmbeddedChannel client = connect();
    String opening = "0d37250000" + "040500000000000000696e69742f0100000000000000";
    StringBuilder replies = new StringBuilder();
    for (int i = 0; i < opening.length(); i += 2) {
      replies.append(send(client, opening.substring(i, i + 2)));
    }
    assertThat(replies).hasToString("37250000" + "0100000000000000");
  }

  @Test
  void aCancelledWaitNeverFires() {
    EmbeddedChannel client = connect();
    assertThat(send(client, hex(Request.of(Opcode.WAIT, KEY)))).isEmpty();
    assertThat(send(client, hex(Request.of(Opcode.CANCEL_WAIT)))).isEqualTo("01");
    assertThat(send(client, hex(Request.of(Opcode.SET, KEY, KEY)))).isEmpty();
    assertThat(send(client, hex(Request.of(Opcode.GET, KEY)))).isEqualTo("01000000000000006b");
  }

  @Test
  void aBarrierReleasesAllAndThenStaysOpen() {
    String barrier = hex(new Request(Opcode.BARRIER, List.of(KEY), 2));
    EmbeddedChannel first = connect();
    assertThat(send(first, barrier)).isEmpty();
    assertThat(send(connect(), barrier)).isEqualTo("00");
    assertThat(send(first, "")).isEqualTo("00");
    assertThat(send(connect(), barrier)).isEqualTo("00");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "13", // an unknown opcode
        "00cef7853c", // a second validation
        "030120000000000000", // a key of 8,193 bytes
        "0101000000000000006b0100800000000000", // a value of 8 MiB and a byte
        "050100020000000000", // 131,073 keys
        "03ffffffffffffffff", // a length past 63 bits
      })
  void hangsUpOnAViolation(String request) {
    EmbeddedChannel client = connect();
    assertThat(send(client, request)).isEmpty();
    assertThat(client.isOpen()).isFalse();
  }

  @Test
  void aFullStoreDropsTheWriterAndKeepsItsValues() {
    EmbeddedChannel client = connect();
    String append = hex(Request.of(Opcode.APPEND, KEY, new byte[600_000]));
    send(client, append);
    send(client, append);
    assertThat(client.isOpen()).isFalse();
    assertThat(table.get("k")).hasSize(600_000);
  }

  @Test
  void unfinishedRequestsCountAgainstTheCapacityUntilTheyEnd() {
    String set = hex(Request.of(Opcode.SET, KEY, new byte[400_000]));
    String most = set.substring(0, set.length() - 2);
    List<EmbeddedChannel> clients = Stream.generate(this::connect).limit(12).toList();
    clients.forEach(client -> send(client, most));
    assertThat(clients.stream().filter(EmbeddedChannel::isOpen))
        .containsExactlyElementsOf(clients.subList(0, 2));

    send(clients.get(0), "00");
    clients.get(1).finishAndReleaseAll();

    assertThat(table.get("k")).hasSize(400_000);
    send(connect(), hex(Request.of(Opcode.SET, new byte[] {'l'}, new byte[640_000])));
    assertThat(table.get("l")).hasSize(640_000);
  }

  @Test
  void theWholeValuesOfAnUnfinishedRequestCountToo() {
    String set = hex(Request.of(Opcode.MULTI_SET, KEY, new byte[600_000], KEY, KEY));
    List<EmbeddedChannel> clients = List.of(connect(), connect());
    clients.forEach(client -> send(client, set.substring(0, set.length() - 2)));
    assertThat(clients).extracting(EmbeddedChannel::isOpen).containsExactly(true, false);
  }

  @Test
  void damagedRequestsCostOnlyTheirOwnConnection() {
    Random random = new Random(20261225);
    EmbeddedChannel bystander = connect();
    int dropped = 0;
    for (int round = 0; round < 300; round++) {
      byte[] bytes = randomRequests(random);
      for (int flips = random.nextInt(3); flips > 0; flips--) {
        bytes[random.nextInt(bytes.length)] = (byte) random.nextInt();
      }
      EmbeddedChannel client = connect();
      ServerSession session = client.pipeline().get(ServerSession.class);
      for (int at = 0; at < bytes.length && client.isOpen(); ) {
        int length = 1 + random.nextInt(bytes.length - at);
        // Past the pipeline, which would turn any exception into a dropped connection.
        session.channelRead(null, Unpooled.wrappedBuffer(bytes, at, length));
        at += length;
      }
      dropped += client.isOpen() ? 0 : 1;
      client.finishAndReleaseAll();
      assertThat(send(bystander, "0d01020304")).isEqualTo("01020304");
    }
    assertThat(dropped).isBetween(30, 290);
  }

  private static byte[] randomRequests(Random random) {
    ByteBuf bytes = Unpooled.buffer();
    for (int i = 0; i < 20; i++) {
      Opcode opcode = Opcode.of(1 + random.nextInt(Opcode.BARRIER.code));
      int count = opcode.blobsPerGroup * (opcode.counted ? random.nextInt(4) : 1);
      List<byte[]> blobs =
          Stream.generate(() -> new byte[] {(byte) ('0' + random.nextInt(10))})
              .limit(count)
              .toList();
      new Request(opcode, blobs, random.nextInt(5)).writeTo(bytes);
    }
    return ByteBufUtil.getBytes(bytes);
  }
}
