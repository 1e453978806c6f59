package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.group.Operation;
import io.tensorrelay.group.Operations;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Call.Kind;
import io.tensorrelay.spi.Call.Reduction;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/// Checks operations and turns them into calls, the same ones that PyTorch makes for them.
public final class Planner {
  /// Stands for a refused collective that has no [Operation] of its own.
  public static final List<Operation> ANY_COLLECTIVE = List.of(new Operation.Barrier());

  private static final Reduction BARRIER = new Reduction(DType.FLOAT32, ReduceOp.SUM);

  private final GroupInfo info;
  private final Leases leases;
  private final Plan plan;

  private Planner(GroupInfo info, boolean coordinated) {
    this.info = info;
    this.leases = new Leases(info.device());
    this.plan = new Plan(leases, coordinated);
  }

  /// Plans operations that start together, and leases their tensors unless it throws.
  static Plan plan(GroupInfo info, List<? extends Operation> operations, boolean batch) {
    int transfers = countTransfers(operations);
    boolean hasCollective = transfers < operations.size();
    Planner planner = new Planner(info, info.coordinates(hasCollective, transfers > 0));
    Plan plan = planner.plan;
    try {
      operations.forEach(operation -> plan.title = planner.add(operation));
      planner.leases.checkDisjoint();
      plan.checkAnnounceable();
      if (!plan.coordinated && transfers > 0) {
        planner.checkTransfersToSelf();
      }
    } catch (RuntimeException | Error e) {
      planner.leases.release();
      throw e;
    }
    plan.hasCollective = hasCollective;
    if (batch) {
      plan.title = "a batch of " + operations.size();
    } else if (!hasCollective && !plan.coordinated) {
      plan.lonePeer = plan.together.getFirst().peer();
    }
    return plan;
  }

  private static int countTransfers(List<? extends Operation> operations) {
    int transfers = 0;
    for (Operation operation : operations) {
      transfers +=
          operation instanceof Operation.Send || operation instanceof Operation.Receive ? 1 : 0;
    }
    return transfers;
  }

  /// What takes the place of operations that this rank has refused, if anything can. It fails their
  /// counterparts, which would otherwise be paired with this rank's next operations.
  static @Nullable Plan standIn(
      GroupInfo info, List<? extends Operation> operations, Throwable why) {
    if (!info.ours() || !info.checked() || info.size() == 1) {
      return null;
    }
    Plan plan = new Plan(new Leases(info.device()), true);
    plan.refusal = requireNonNullElse(why.getMessage(), why.toString());
    plan.hasCollective = countTransfers(operations) < operations.size();
    if (plan.hasCollective) {
      return plan;
    }
    // The two texts differ from each other and from any tensor's, so a pairing is a mismatch.
    List<TransferSide> sides = new ArrayList<>();
    for (Operation operation : operations) {
      if (operation instanceof Operation.Send(var _, int peer, int tag)) {
        sides.add(new TransferSide(true, peer, tag, "nothing (its send was refused)"));
      } else if (operation instanceof Operation.Receive(var _, int peer, int tag)) {
        sides.add(new TransferSide(false, peer, tag, "nothing (its receive was refused)"));
      }
    }
    sides.removeIf(
        side -> side.peer() < 0 || side.peer() >= info.size() || side.peer() == info.rank());
    plan.tagged.addAll(sides);
    return sides.isEmpty() || !plan.isAnnounceable() ? null : plan;
  }

  /// A plan without calls, that only holds tensors for reading.
  static Plan holding(GroupInfo info, String title, List<Tensor> tensors) {
    Planner planner = new Planner(info, false);
    try {
      tensors.forEach(planner.leases::read);
    } catch (RuntimeException e) {
      planner.leases.release();
      throw e;
    }
    planner.plan.title = title;
    return planner.plan;
  }

  /// Returns the operation's name.
  private String add(Operation operation) {
    return switch (operation) {
      case Operation.Broadcast(Tensor tensor, int root) ->
          broadcast(tensor, info.checkRank("root", root));
      case Operation.Reduce(Tensor tensor, ReduceOp op, int root) ->
          reduce(tensor, op, info.checkRank("root", root));
      case Operation.AllReduce(Tensor input, Tensor output, ReduceOp op) ->
          allReduce(input, output, op);
      case Operation.AllGather(Tensor input, var output) -> allGather(input, partition(output));
      case Operation.ReduceScatter(var input, Tensor output, ReduceOp op) ->
          reduceScatter(partition(input), output, op);
      case Operation.Gather(Tensor input, var outputs, int root) ->
          gather(input, outputs, info.checkRank("root", root));
      case Operation.Scatter(var inputs, Tensor output, int root) ->
          scatter(inputs, output, info.checkRank("root", root));
      case Operation.AllToAll(var input, var output) ->
          allToAll(partition(input), partition(output));
      case Operation.Barrier() -> barrier();
      case Operation.Send(Tensor tensor, int peer, int tag) -> send(tensor, peer, tag);
      case Operation.Receive(Tensor tensor, int peer, int tag) -> receive(tensor, peer, tag);
    };
  }

  private String broadcast(Tensor tensor, int root) {
    boolean isRoot = root == info.rank();
    Span span = isRoot ? leases.read(tensor) : leases.write(tensor);
    plan.add(new Call(Kind.BROADCAST, isRoot ? span : null, span, null, root));
    plan.sign(() -> "broadcast of " + describe(tensor) + " from rank " + root);
    return "broadcast";
  }

  private String reduce(Tensor tensor, ReduceOp op, int root) {
    boolean isRoot = root == info.rank();
    Span span = isRoot ? leases.write(tensor) : leases.read(tensor);
    addReduction(Kind.REDUCE, span, isRoot ? span : null, Reducible.of(tensor.dtype(), op), root);
    plan.sign(() -> "reduce (" + op + ") of " + describe(tensor) + " to rank " + root);
    return "reduce";
  }

  private String allReduce(Tensor input, Tensor output, ReduceOp op) {
    if (input.dtype() != output.dtype() || input.byteSize() != output.byteSize()) {
      throw new IllegalArgumentException(
          "cannot all-reduce " + input.spec() + " into " + output.spec());
    }
    Span to = leases.write(output);
    addReduction(Kind.ALL_REDUCE, leases.read(input, to), to, Reducible.of(input.dtype(), op), 0);
    plan.sign(() -> "all-reduce (" + op + ") of " + describe(input));
    return "all-reduce";
  }

  private String allGather(Tensor input, Partition output) {
    output.checkPart(info.rank(), input);
    List<Span> parts = output.lease(leases::write);
    Span from = leases.read(input, parts.get(info.rank()));
    if (output.isEven()) {
      plan.add(new Call(Kind.ALL_GATHER, from, Partition.join(parts), null, 0));
    } else if (output.isUniformList()) {
      Span flat = plan.scratch(from.bytes() * info.size());
      plan.add(new Call(Kind.ALL_GATHER, from, flat, null, 0));
      for (int rank = 0; rank < info.size(); rank++) {
        Plan.copy(plan.after, flat.slice(rank * from.bytes(), from.bytes()), parts.get(rank));
      }
    } else {
      for (int rank = 0; rank < info.size(); rank++) {
        plan.add(
            new Call(
                Kind.BROADCAST, rank == info.rank() ? from : null, parts.get(rank), null, rank));
      }
    }
    plan.sign(() -> "all-gather of " + output.describe());
    return "all-gather";
  }

  private String reduceScatter(Partition input, Tensor output, ReduceOp op) {
    int self = info.rank();
    input.checkPart(self, output);
    Reduction how = Reducible.of(output.dtype(), op);
    Tensor holder = input.holder(self);
    boolean inPlace = leases.isInPlace(output, holder, input.offset(self));
    List<Span> parts =
        input.lease(tensor ->
            inPlace && tensor.equals(holder) ? leases.write(tensor) : leases.read(tensor));
    Span to = inPlace ? leases.read(output, parts.get(self)) : leases.write(output);
    if (input.isEven()) {
      addReduction(Kind.REDUCE_SCATTER, Partition.join(parts), to, how, 0);
    } else if (input.isUniformList()) {
      Span flat = plan.scratch(to.bytes() * info.size());
      for (int rank = 0; rank < info.size(); rank++) {
        Plan.copy(plan.before, parts.get(rank), flat.slice(rank * to.bytes(), to.bytes()));
      }
      addReduction(Kind.REDUCE_SCATTER, flat, to, how, 0);
    } else {
      for (int rank = 0; rank < info.size(); rank++) {
        addReduction(Kind.REDUCE, parts.get(rank), rank == self ? to : null, how, rank);
      }
    }
    plan.sign(() -> "reduce-scatter (" + op + ") of " + input.describe());
    return "reduce-scatter";
  }

  private String gather(Tensor input, List<Tensor> outputs, int root) {
    if (root == info.rank()) {
      Partition partition = partition(new Operation.Listed(outputs));
      partition.checkPart(root, input);
      List<Span> parts = partition.lease(leases::write);
      Plan.copy(plan.after, leases.read(input, parts.get(root)), parts.get(root));
      others().forEach(rank -> plan.addLeg(Call.receive(parts.get(rank), rank), partition.dtype()));
    } else {
      checkOnlyAtRoot(outputs, "outputs");
      plan.addLeg(Call.send(leases.read(input), root), input.dtype());
    }
    plan.sign(() -> "gather to rank " + root);
    return "gather";
  }

  private String scatter(List<Tensor> inputs, Tensor output, int root) {
    Span to = leases.write(output);
    if (root == info.rank()) {
      Partition partition = partition(new Operation.Listed(inputs));
      partition.checkPart(root, output);
      Plan.copy(plan.after, leases.read(inputs.get(root), to), to);
      others()
          .forEach(rank ->
              plan.addLeg(Call.send(leases.read(inputs.get(rank)), rank), partition.dtype()));
    } else {
      checkOnlyAtRoot(inputs, "inputs");
      plan.addLeg(Call.receive(to, root), output.dtype());
    }
    plan.sign(() -> "scatter from rank " + root);
    return "scatter";
  }

  private String allToAll(Partition input, Partition output) {
    int self = info.rank();
    if (input.dtype() != output.dtype() || input.size(self) != output.size(self)) {
      throw new IllegalArgumentException(
          "rank "
              + self
              + " sends itself "
              + TransferSide.describe(input.dtype(), input.size(self))
              + ", but expects "
              + TransferSide.describe(output.dtype(), output.size(self)));
    }
    List<Span> to = output.lease(leases::write);
    List<Span> from = input.lease(leases::read);
    if (input.isEven() && output.isEven()) {
      plan.add(new Call(Kind.ALL_TO_ALL, Partition.join(from), Partition.join(to), null, 0));
      plan.sign(() -> "all-to-all of " + input.describe());
    } else {
      Plan.copy(plan.before, from.get(self), to.get(self));
      others()
          .forEach(rank -> {
            plan.addLeg(Call.send(from.get(rank), rank), input.dtype());
            plan.addLeg(Call.receive(to.get(rank), rank), input.dtype());
          });
      plan.sign(() -> "all-to-all of parts");
    }
    return "all-to-all";
  }

  private String barrier() {
    plan.add(new Call(Kind.ALL_REDUCE, info.barrierWord(), info.barrierWord(), BARRIER, 0));
    plan.sign(() -> "barrier");
    return "barrier";
  }

  private String send(Tensor tensor, int peer, int tag) {
    checkPairing(info.checkRank("peer", peer), tag);
    plan.addTransfer(Call.send(leases.read(tensor), peer), tag, tensor.dtype());
    return "send to rank " + peer;
  }

  private String receive(Tensor tensor, int peer, int tag) {
    boolean any = peer == Operations.ANY_SOURCE;
    checkPairing(any ? peer : info.checkRank("peer", peer), tag);
    plan.addTransfer(Call.receive(leases.write(tensor), peer), tag, tensor.dtype());
    return any ? "receive from any rank" : "receive from rank " + peer;
  }

  private void checkPairing(int peer, int tag) {
    if (!plan.coordinated && (tag != 0 || peer == Operations.ANY_SOURCE)) {
      throw new IllegalArgumentException(
          (info.ours()
                  ? "in an unchecked batch that has a collective"
                  : "with peers that do not run TensorRelay")
              + ", sends and receives pair by their order alone: give no tag, and name the source");
    }
  }

  /// NCCL gives up the communicator over a send to itself that has no receive beside it.
  private void checkTransfersToSelf() {
    if (!sizesToSelf(Kind.SEND, Call::from).equals(sizesToSelf(Kind.RECEIVE, Call::to))) {
      throw new IllegalArgumentException(
          "a send to this rank itself needs its receive in the same batch");
    }
  }

  private List<Long> sizesToSelf(Kind kind, Function<Call, Span> side) {
    return plan.together.stream()
        .filter(call -> call.kind() == kind && call.peer() == info.rank())
        .map(call -> side.apply(call).bytes())
        .toList();
  }

  private void addReduction(Kind kind, Span from, @Nullable Span to, Reduction how, int root) {
    info.checkReduction().accept(how);
    if ((from.address() | (to == null ? 0 : to.address())) % how.dtype().byteSize(1) != 0) {
      throw new IllegalArgumentException("a tensor's address is not aligned for " + how.dtype());
    }
    plan.add(new Call(kind, from, to, how, root));
  }

  private Partition partition(Operation.Parts parts) {
    return new Partition(parts, info.size());
  }

  private IntStream others() {
    return IntStream.range(0, info.size()).filter(rank -> rank != info.rank());
  }

  private static void checkOnlyAtRoot(List<Tensor> tensors, String what) {
    if (!tensors.isEmpty()) {
      throw new IllegalArgumentException("only the root has " + what + ": give an empty list");
    }
  }

  private static String describe(Tensor tensor) {
    return TransferSide.describe(tensor.dtype(), tensor.byteSize());
  }
}
