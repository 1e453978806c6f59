package io.tensorrelay.reactive.engine.wire;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import java.util.Objects;

/// Why one side ended a transfer or a stream, as it tells the other.
public record Reason(Kind kind, String text) {
  /// In the order of their wire codes.
  public enum Kind {
    CANCELLED,
    FAILED,
    REJECTED,
    BUSY,
    MISMATCH,
    CLOSED,
    WITHDRAWN
  }

  public static Reason cancelled(String text) {
    return new Reason(Kind.CANCELLED, text);
  }

  public static Reason failed(Throwable error) {
    return new Reason(
        Kind.FAILED, Objects.requireNonNullElse(error.getMessage(), error.toString()));
  }

  /// Whether somebody changed their mind, and nothing went wrong.
  public boolean isCancellation() {
    return kind == Kind.CANCELLED || kind == Kind.WITHDRAWN;
  }

  /// Whether the peer turned something away without looking at it.
  public boolean isRefusal() {
    return kind == Kind.BUSY || kind == Kind.CLOSED;
  }

  /// What this side's subscribers get when `peer` gives this reason for ending `subject`.
  public Cause from(String peer, String subject) {
    return arrival ->
        switch (kind) {
          case CANCELLED ->
              new PeerCancelledException(
                  peer + " cancelled " + subject + ": " + text, text, false, arrival);
          case FAILED ->
              new PeerCancelledException(
                  peer + " failed " + subject + ": " + text, text, true, arrival);
          case REJECTED, BUSY ->
              new RejectedException(peer + " rejected " + subject + ": " + text, kind == Kind.BUSY);
          case MISMATCH -> new MismatchException(peer + " cannot take " + subject + ": " + text);
          case CLOSED ->
              new RelayClosedException(peer + " is closing, and refused " + subject, arrival, true);
          case WITHDRAWN ->
              new RejectedException(
                  peer + " withdrew " + subject + ", so it has expired: " + text, false);
        };
  }
}
