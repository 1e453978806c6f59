// The floor of tcp: one blocking socket on loopback, with a byte back for each tensor.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "floor.h"

static struct sockaddr_in address;
static int listener, connection;
static unsigned char *memory;

static void set_up(void) {
  socklen_t size = sizeof address;
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr *)&address, size) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, (struct sockaddr *)&address, &size) != 0) {
    fail("listen", "it failed");
  }
}

static void begin(void) {
  int on = 1;
  if (setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
    fail("the connection", "it failed");
  }
  memory = map(stride, -1);
}

static void end(void) {
  munmap(memory, stride);
  close(connection);
}

static void begin_sending(void) {
  connection = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0) {
    fail("connect", "it failed");
  }
  begin();
}

// A write copies, so one source serves the whole window.
static void rewrite(uint64_t transfer) { stamp(memory, transfer); }

static void offer(uint64_t transfer) {
  (void)transfer;
  for (size_t at = 0; at < trial.bytes;) {
    ssize_t sent = send(connection, memory + at, trial.bytes - at, MSG_NOSIGNAL);
    if (sent < 0) fail("the receiver", "it has exited");
    at += (size_t)sent;
  }
}

// Reads only when the window is full, which spares a system call for each tensor.
static uint64_t arrived(uint64_t known, int wait) {
  if (!wait) return known;
  char acknowledgements[MAX_WINDOW];
  ssize_t count = recv(connection, acknowledgements, sizeof acknowledgements, 0);
  if (count <= 0) fail("the receiver", "it has exited");
  return known + (uint64_t)count;
}

static void end_sending(uint64_t transfers) {
  (void)transfers;
  char verdict;
  shutdown(connection, SHUT_WR);
  if (recv(connection, &verdict, 1, 0) != 1) fail("the receiver", "it has exited");
  end();
}

static int read_tensor(void) {
  for (size_t at = 0; at < trial.bytes;) {
    ssize_t count = recv(connection, memory + at, trial.bytes - at, MSG_WAITALL);
    if (count <= 0) return 0;
    at += (size_t)count;
  }
  return 1;
}

static void receive(void) {
  connection = accept(listener, NULL, NULL);
  begin();
  for (uint64_t transfer = 0; read_tensor(); transfer++) {
    send(connection, "a", 1, MSG_NOSIGNAL);
    check_stamp(memory, transfer);
  }
  send(connection, "v", 1, MSG_NOSIGNAL);
  end();
}
