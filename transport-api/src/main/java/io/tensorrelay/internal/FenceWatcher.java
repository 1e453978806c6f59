package io.tensorrelay.internal;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.tensor.Fence;
import java.util.Iterator;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;

/// Ends leases when their fences pass. It has its own thread because tensors outlive their relay.
public final class FenceWatcher {
  private static final long POLL_NS = 50_000;
  private static final Queue<Watch> WATCHES = new ConcurrentLinkedQueue<>();
  private static final Thread THREAD =
      Thread.ofPlatform().name("tensor-relay-fences").daemon().start(FenceWatcher::run);

  private record Watch(Fence fence, Lease lease) {}

  private FenceWatcher() {}

  public static void closeWhenDone(Fence fence, Lease lease) {
    WATCHES.add(new Watch(fence, lease));
    LockSupport.unpark(THREAD);
  }

  private static void run() {
    while (true) {
      for (Iterator<Watch> watches = WATCHES.iterator(); watches.hasNext(); ) {
        Watch watch = watches.next();
        if (hasPassed(watch.fence())) {
          watches.remove();
          watch.fence().close();
          watch.lease().close();
        }
      }
      LockSupport.parkNanos(WATCHES.isEmpty() ? Long.MAX_VALUE : POLL_NS);
    }
  }

  private static boolean hasPassed(Fence fence) {
    try {
      return fence.isDone();
    } catch (NativeFailureException e) {
      // The work that failed will never touch the memory again.
      return true;
    }
  }
}
