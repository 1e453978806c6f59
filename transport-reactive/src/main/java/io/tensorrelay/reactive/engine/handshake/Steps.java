package io.tensorrelay.reactive.engine.handshake;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.shm.Presence;
import io.tensorrelay.reactive.engine.shm.RingPipe;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// The frames of one negotiation, as the [Trial] that each provider is given.
final class Steps implements Trial, Turns.Dialogue {
  private static final String PROBLEM = "problem";

  private final Identity self;
  private final Peer peer;
  private final Greeting greeting;
  private final Attempt attempt;
  private final SharedMemory shared;
  private final Turns turns;
  private final ArrayDeque<Runnable> undo = new ArrayDeque<>();
  private @Nullable Lane outLane;
  private @Nullable Lane inLane;

  Steps(
      Identity self,
      Peer peer,
      Greeting greeting,
      Attempt attempt,
      SharedMemory shared,
      Turns turns) {
    this.self = self;
    this.peer = peer;
    this.greeting = greeting;
    this.attempt = attempt;
    this.shared = shared;
    this.turns = turns;
  }

  @Override
  public Identity self() {
    return self;
  }

  @Override
  public Peer peer() {
    return peer;
  }

  @Override
  public boolean isSameProcess() {
    return greeting.own().process().equals(greeting.peer().process());
  }

  @Override
  public SocketPipe socket() {
    return greeting.conversation().socket();
  }

  @Override
  public Fields exchange(Step step) throws Unavailable {
    return exchange(step, greeting.conversation().hear());
  }

  private Fields exchange(Step step, Mono<Map<String, String>> answer) throws Unavailable {
    Map<String, String> own;
    try {
      own = step.run();
    } catch (IOException | NativeFailureException | RejectedException e) {
      own =
          Map.of(
              PROBLEM,
              Limits.printable(
                  e instanceof FileSystemException
                      ? e.toString()
                      : String.valueOf(e.getMessage())));
    }
    greeting.conversation().say(own);
    Fields theirs = new Fields(await(answer, "has not finished the handshake"));
    // If both have a problem, both name the leader's.
    if (theirs.values().containsKey(PROBLEM) && (!own.containsKey(PROBLEM) || isFollower())) {
      throw new Unavailable("on " + peer.label() + ", " + theirs.text(PROBLEM));
    }
    if (own.containsKey(PROBLEM)) {
      throw new Unavailable("on " + self.label() + ", " + own.get(PROBLEM));
    }
    return theirs;
  }

  @Override
  public void confirmAlone(Step step) throws Unavailable {
    if (greeting.bothHave(Negotiation.ROUNDS)) {
      turns.takeInRounds(new Turns.Place(greeting.round(), greeting.epoch()), this);
    } else {
      turns.takeLeaderFirst(!isFollower(), this);
    }
    try {
      // Listens meanwhile, or a peer that dies in the step would keep the turn until the deadline.
      Mono<Map<String, String>> answer = greeting.conversation().hear().cache();
      var _ = answer.subscribe(null, attempt::fail);
      var _ = exchange(step, answer);
    } finally {
      turns.giveBack();
    }
  }

  @Override
  public Fields swap(Map<String, String> own) throws Unavailable {
    return exchange(() -> own);
  }

  @Override
  public void awaitTurn(Mono<Boolean> call) {
    var _ = await(call, "has had to wait for other peers");
  }

  @Override
  public <T> T await(Mono<T> step, String peerHasNot) {
    return attempt.await(step, () -> peer.label() + " " + peerHasNot);
  }

  @Override
  public void onFailure(Runnable free) {
    undo.push(free);
  }

  @Override
  public <T> T attempt(Part<T> part) throws Unavailable {
    int mark = undo.size();
    try {
      return part.run();
    } catch (Unavailable e) {
      undoTo(mark);
      throw e;
    }
  }

  /// Each side makes the lane that it writes, and maps the other's.
  @Override
  public void shareLanes() throws Unavailable {
    List<Lane> lanes = new ArrayList<>();
    var _ =
        attempt(() -> {
          Fields theirs =
              exchange(() -> {
                Allocation memory = shared.directory().allocate(laneSize().bytes(), null);
                lanes.add(lane(memory, memory.handle(), true));
                lanes.getFirst().setToken(greeting.own().salt());
                return Map.of("lane", memory.handle());
              });
          return exchange(() -> {
            String handle = theirs.raw("lane");
            lanes.add(
                lane(shared.directory().open(handle, laneSize().bytes(), null), handle, false));
            if (lanes.getLast().token() != greeting.peer().salt()) {
              throw new IOException("the peer's shared memory holds something else");
            }
            return Map.of();
          });
        });
    useLanes(lanes.get(0), lanes.get(1));
  }

  @Override
  public void useLanes(Lane out, Lane in) {
    outLane = out;
    inLane = in;
    onFailure(() -> {
      outLane = null;
      inLane = null;
    });
  }

  /// What the steps have come to. For the loop.
  Connection toConnection(FrameWriter out, ChannelTable channels) {
    Pipe pipe =
        outLane == null
            ? socket()
            : new RingPipe(outLane, requireNonNull(inLane), socket().asDoorbell());
    return new Connection(
        peer,
        pipe,
        out,
        channels,
        outLane,
        inLane,
        greeting.bothHave(Negotiation.LENDING),
        greeting.bothHave(Negotiation.GRANTS),
        greeting.bothHave(Negotiation.EARLY_CHUNKS));
  }

  /// Frees what was made after this many things had been.
  void undoTo(int mark) {
    while (undo.size() > mark) {
      Loop.guarded(undo.pop());
    }
  }

  /// Its writer locks its file, so that a lender can tell when a borrower has exited.
  private Lane lane(Allocation memory, String handle, boolean own) throws IOException {
    Presence writer;
    try {
      writer = shared.directory().presenceAt(handle);
    } catch (IOException e) {
      memory.free().run();
      throw e;
    }
    Runnable free =
        () -> {
          try (writer) {
            memory.free().run();
          }
        };
    Lane lane = new Lane(memory.region().segment(), laneSize(), free, writer::isGone);
    onFailure(lane::close);
    if (own) {
      writer.hold();
    }
    return lane;
  }

  private Lane.Size laneSize() {
    return greeting.bothHave(Negotiation.SMALL_LANES) ? Lane.Size.SMALL : Lane.Size.FULL;
  }

  private boolean isFollower() {
    return peer.role() == Peer.Role.FOLLOWER;
  }
}
