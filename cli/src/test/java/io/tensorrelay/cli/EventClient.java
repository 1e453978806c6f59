package io.tensorrelay.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URLEncoder;

/// One request for server-sent events, on a socket that is read only when the test asks.
final class EventClient implements AutoCloseable {
  record Event(String name, String data) {}

  private final Socket socket = new Socket();
  private final InputStream in;
  private final StringBuilder body = new StringBuilder();
  private boolean inBody;

  EventClient(int port, String prompt, int tokens) throws IOException {
    socket.setReceiveBufferSize(4096);
    socket.setSoTimeout(100_000);
    socket.connect(new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
    String request =
        "GET /generate?prompt=%s&tokens=%d HTTP/1.1\r\nHost: localhost\r\n\r\n"
            .formatted(URLEncoder.encode(prompt, UTF_8), tokens);
    socket.getOutputStream().write(request.getBytes(UTF_8));
    in = new BufferedInputStream(socket.getInputStream(), 512);
  }

  int port() {
    return socket.getLocalPort();
  }

  Event next() throws IOException {
    while (!inBody) {
      inBody = line().isEmpty();
    }
    while (body.indexOf("\n\n") < 0) {
      int length = Integer.parseInt(line(), 16);
      if (length == 0) {
        throw new EOFException("the response has ended");
      }
      body.append(new String(in.readNBytes(length), UTF_8));
      line();
    }
    int end = body.indexOf("\n\n");
    String[] fields = body.substring(0, end).split("\n", -1);
    body.delete(0, end + 2);
    return new Event(fields[0].replaceFirst("event: ?", ""), fields[1].replaceFirst("data: ?", ""));
  }

  private String line() throws IOException {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    for (int next; (next = in.read()) != '\n'; line.write(next)) {
      if (next < 0) {
        throw new EOFException("the server hung up");
      }
    }
    return line.toString(UTF_8).strip();
  }

  @Override
  public void close() throws IOException {
    socket.close();
  }
}
