package io.tensorrelay.reactive.engine.observe;

/// A put that has its outcome, or an incoming message that has its last answer.
///
/// @param outcome `completed`, `cancelled`, or the simple name of an error's class
/// @param nanos from the subscription, or from the arrival of the offer
/// @param creditWaitNanos from when a put had the receiver's demand until it had a credit; or -1
public record Transfer(
    boolean sent,
    int peer,
    String transport,
    String stream,
    long bytes,
    String outcome,
    long nanos,
    long creditWaitNanos) {
  public static final String COMPLETED = "completed";
  public static final String CANCELLED = "cancelled";

  public static String outcomeOf(Throwable error) {
    return error.getClass().getSimpleName();
  }
}
