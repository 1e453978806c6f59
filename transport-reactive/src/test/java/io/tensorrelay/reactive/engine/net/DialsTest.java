package io.tensorrelay.reactive.engine.net;

import static org.assertj.core.api.Assertions.assertThat;

import io.netty.channel.Channel;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import reactor.netty.tcp.TcpClient;

class DialsTest {
  @Test
  void aConnectionToAListenerEndsWithoutAReset() throws IOException {
    try (ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      Channel dialled =
          Dials.connect(TcpClient.newConnection().remoteAddress(listener::getLocalSocketAddress))
              .block(Duration.ofSeconds(30));
      try (Socket accepted = listener.accept()) {
        dialled.close().syncUninterruptibly();

        assertThat(accepted.getInputStream().read()).isEqualTo(-1);
      }
    }
  }
}
