package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.kit.process.Member;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.assertj.core.api.AbstractThrowableAssert;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One rank in one test, with the tensors and groups that it must close.
public final class GroupRank {
  private final Member member;
  private final RankProcesses.Backing backing;
  private final int port;
  private final List<Tensor> tensors = new ArrayList<>();
  private final List<Group> groups = new ArrayList<>();
  private Group group;

  GroupRank(Member member, RankProcesses.Backing backing, int port) {
    this.member = member;
    this.backing = backing;
    this.port = port;
  }

  public Member member() {
    return member;
  }

  public int rank() {
    return member.index();
  }

  public int size() {
    return member.size();
  }

  /// A free port that all ranks know.
  public int port() {
    return port;
  }

  public Group group() {
    return group;
  }

  /// Makes this the group that [#group()] gives and tensors come from.
  public void use(Group other) {
    group = other;
  }

  /// A builder with the back end, this rank and the test's address.
  public GroupBuilder builder() {
    return bare().rank(rank()).worldSize(size()).rendezvous("tcp://127.0.0.1:" + port);
  }

  /// A builder with only the back end.
  public GroupBuilder bare() {
    GroupBuilder builder = Group.builder().environment(Map.of()).timeout(member.patience());
    backing.apply(builder);
    return builder;
  }

  public Group join(GroupBuilder builder) {
    return own(builder.join());
  }

  /// Waits for a group, which is closed after the test. Null if there is none.
  public Group own(Mono<Group> joining) {
    Group joined = await(joining);
    if (joined != null) {
      groups.add(joined);
    }
    return joined;
  }

  public <T> T await(Mono<T> mono) {
    return mono.block(member.patience());
  }

  public <T> T await(CompletableFuture<T> future) {
    return await(Mono.fromFuture(future));
  }

  /// Asserts on the error that a publisher must end with.
  public AbstractThrowableAssert<?, ? extends Throwable> errorOf(Mono<?> mono) {
    return assertThat(await(mono.then().materialize()).getThrowable()).as("its error").isNotNull();
  }

  public AbstractThrowableAssert<?, ? extends Throwable> errorOf(CompletableFuture<?> future) {
    return errorOf(Mono.fromFuture(future));
  }

  /// Closes a tensor after the test.
  public Tensor keep(Tensor tensor) {
    tensors.add(tensor);
    return tensor;
  }

  public Tensor allocate(DType dtype, long... dims) {
    return keep(group.allocate(dtype, Shape.of(dims)));
  }

  public Tensor floats(float... values) {
    return allocate(DType.FLOAT32, values.length).copyFrom(values);
  }

  /// A tensor of a value that no result has.
  public Tensor blank(int count) {
    float[] values = new float[count];
    Arrays.fill(values, -777);
    return floats(values);
  }

  /// Checks that a group works, by summing one more than each rank's number.
  public void assertWorks(Group other) {
    try (Tensor tensor =
        other.allocate(DType.INT32, Shape.of(1)).copyFrom(new int[] {other.rank() + 1})) {
      await(other.allReduce(tensor, ReduceOp.SUM));
      assertThat(tensor.toIntArray()).containsExactly(other.size() * (other.size() + 1) / 2);
    }
  }

  /// Fails if an operation still holds a tensor.
  void finish() {
    member.meet();
    for (Tensor tensor : tensors) {
      tensor.close();
      await(tensor.released());
    }
    await(
        Flux.fromIterable(groups).flatMap(each -> each.closeGracefully(member.patience())).then());
  }
}
