package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Block;
import io.tensorrelay.reactive.engine.memory.BlockSource;
import io.tensorrelay.reactive.engine.transfer.Attachment;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.tensor.Device;
import java.util.Arrays;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Finds budget and memory for the message at the head of one inbox. For the loop.
final class Reservation extends Timer {
  // A budget that stays spent may be held by handles that the application has lost.
  private static final long FIRST_COLLECTION_NS = 100_000_000;
  private static final long LAST_COLLECTION_NS = 1_000_000_000;

  private static final Device ANY_GPU = Device.cuda(0);

  private final Loop loop;
  private final Landing landing;
  private final Budget.Account account;
  private final Runnable retry;

  /// Where a tensor lands, by the sender's device.
  private Function<Device, BlockSource> place;

  private boolean overBudget;

  /// The message that the pool is growing for, and what came of it.
  private @Nullable Incoming growingFor;

  private Block @Nullable [] grown;
  private @Nullable RuntimeException failure;

  /// Makes one whose `retry` runs on the loop when a refusal may no longer hold.
  Reservation(Loop loop, Landing landing, Runnable retry) {
    this.loop = loop;
    this.landing = landing;
    this.retry = retry;
    this.place = landing.inPools();
    this.account = landing.openAccount(() -> loop.execute(retry));
  }

  void landIn(Function<Device, BlockSource> where) {
    place = where;
  }

  /// Gives `incoming` its blocks, or a loan if it `borrows`, and returns null, or returns what it
  /// must wait for.
  ///
  /// @throws RelayException if there is no memory for it
  @Nullable ParkReason tryAdmit(Incoming incoming, boolean borrows) {
    if (growingFor != null) {
      return ParkReason.MEMORY;
    }
    if (failure != null) {
      RuntimeException thrown = failure;
      failure = null;
      throw thrown;
    }
    setOverBudget(!account.tryCharge(incoming.offer().bytes()));
    if (overBudget) {
      return ParkReason.BUDGET;
    }
    if (borrows && incoming.isLent() && liesWhereItShouldLand(incoming.offer())) {
      reset();
      incoming.borrowOn(account);
      return null;
    }
    Block[] blocks = null;
    try {
      blocks = grown != null ? grown : tryTake(incoming);
    } finally {
      if (blocks == null) {
        account.refund(incoming.offer().bytes());
      }
    }
    grown = null;
    if (blocks == null) {
      grow(incoming);
      return ParkReason.MEMORY;
    }
    for (Block block : blocks) {
      block.chargeTo(account);
    }
    incoming.landIn(blocks);
    return null;
  }

  /// Whether the tensors of a GPU land on one.
  boolean landsOnGpu() {
    return place.apply(ANY_GPU).isOnGpu();
  }

  /// A grant on the host is copied out of, which costs little and keeps the sender from the tensor.
  private Block @Nullable [] tryTake(Incoming incoming) {
    OfferFrame offer = incoming.offer();
    Block grant =
        offer.attachment() == Attachment.WRITE && placeOf(offer, 0, place).isOnGpu()
            ? incoming.takeOverGrant()
            : null;
    return grant != null ? new Block[] {grant} : take(offer, place, BlockSource::tryTake);
  }

  private boolean liesWhereItShouldLand(OfferFrame offer) {
    Device source = offer.devices()[0];
    return place.apply(source).isOnGpu() == source.isGpu();
  }

  /// Forgets what was found for the head of the inbox, which has left it unadmitted.
  void reset() {
    setOverBudget(false);
    growingFor = null;
    failure = null;
    free(grown);
    grown = null;
  }

  String describeBudget() {
    return account.describe();
  }

  private void setOverBudget(boolean over) {
    if (over && !overBudget) {
      loop.schedule(this, FIRST_COLLECTION_NS);
    } else if (!over && overBudget) {
      loop.cancel(this);
    }
    overBudget = over;
  }

  @Override
  protected void onDeadline() {
    loop.schedule(this, LAST_COLLECTION_NS);
    landing.collect();
  }

  private void grow(Incoming incoming) {
    growingFor = incoming;
    Function<Device, BlockSource> chosen = place;
    chosen
        .apply(incoming.offer().devices()[0])
        .grow(() -> {
          try {
            Block[] blocks = take(incoming.offer(), chosen, BlockSource::take);
            loop.execute(() -> onGrown(incoming, blocks, null));
          } catch (RuntimeException e) {
            loop.execute(() -> onGrown(incoming, null, e));
          } catch (Error e) {
            RuntimeException problem = new NativeFailureException(e.toString(), Arrival.NO, e);
            loop.execute(() -> onGrown(incoming, null, problem));
          }
        });
  }

  private void onGrown(
      Incoming incoming, Block @Nullable [] blocks, @Nullable RuntimeException problem) {
    if (!incoming.equals(growingFor)) {
      free(blocks);
      return;
    }
    growingFor = null;
    grown = blocks;
    failure = problem;
    retry.run();
  }

  private interface Taker {
    @Nullable Block take(BlockSource source, long bytes);
  }

  /// Takes a block for every tensor, or for none.
  private Block @Nullable [] take(
      OfferFrame offer, Function<Device, BlockSource> chosen, Taker taker) {
    Block[] blocks = new Block[offer.specs().length];
    int taken = 0;
    try {
      for (; taken < blocks.length; taken++) {
        Block block = taker.take(placeOf(offer, taken, chosen), offer.specs()[taken].byteSize());
        if (block == null) {
          return null;
        }
        blocks[taken] = block;
      }
      return blocks;
    } finally {
      if (taken < blocks.length) {
        free(Arrays.copyOf(blocks, taken));
      }
    }
  }

  private BlockSource placeOf(OfferFrame offer, int part, Function<Device, BlockSource> chosen) {
    boolean forCpu = offer.specs()[part].name().equals(Limits.ATTRIBUTES_TENSOR);
    return (forCpu ? landing.collected() : chosen).apply(offer.devices()[part]);
  }

  private static void free(Block @Nullable [] blocks) {
    if (blocks != null) {
      Stream.of(blocks).forEach(Block::run);
    }
  }
}
