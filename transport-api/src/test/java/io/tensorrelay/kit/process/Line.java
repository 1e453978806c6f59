package io.tensorrelay.kit.process;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;

/// One end of the private socket between a cluster and a process. Not the standard streams, because
/// native libraries print there.
final class Line {
  private final ObjectOutputStream out;
  private final ObjectInputStream in;

  Line(SocketChannel socket) throws IOException {
    out = new ObjectOutputStream(new BufferedOutputStream(Channels.newOutputStream(socket)));
    out.flush();
    in = new ObjectInputStream(Channels.newInputStream(socket));
  }

  synchronized void send(Note note) throws IOException {
    out.writeObject(note);
    out.reset();
    out.flush();
  }

  Note receive() throws IOException, ClassNotFoundException {
    return (Note) in.readObject();
  }

  void close() throws IOException {
    in.close();
  }
}
