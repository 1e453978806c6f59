package io.tensorrelay.reactive.weights;

import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.weights.staging.Load;
import io.tensorrelay.reactive.weights.staging.Pipeline;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;

/// Lists what a [Push] would do, without a GPU or the network.
final class DryRun {
  private final List<URI> servers;
  private final List<PushPlan.Request> requests = new ArrayList<>();

  private DryRun(List<URI> servers) {
    this.servers = servers;
  }

  static PushPlan of(Settings settings) {
    return settings.plugin() ? throughPlugin(settings) : overNccl(settings);
  }

  private static PushPlan throughPlugin(Settings settings) {
    Manifest manifest;
    try (SafetensorsReader model = SafetensorsReader.open(settings.model())) {
      manifest = model.manifest();
    }
    settings.checkReceivable(manifest, _ -> true);
    Protocol vllm = settings.protocol("");
    Plugin plugin = Plugin.ofNewPush();
    InetSocketAddress own = addressOf(settings);
    DryRun run = new DryRun(settings.servers());
    run.all(vllm.describe().getFirst());
    run.each(i -> plugin.invite(own.getHostString(), own.getPort(), i));
    List.of(
            vllm.begin(),
            plugin.check(),
            vllm.pause(),
            plugin.load(),
            vllm.end(true),
            vllm.resume())
        .forEach(run::all);
    return new PushPlan(
        List.of(new PushPlan.Bucket(manifest.tensors(), manifest.byteSize())),
        0,
        List.copyOf(run.requests));
  }

  private static InetSocketAddress addressOf(Settings settings) {
    InetSocketAddress given = settings.rendezvous();
    return given != null ? given : InetSocketAddress.createUnresolved("THIS_HOST", 0);
  }

  private static PushPlan overNccl(Settings settings) {
    Protocol protocol = settings.protocol(Settings.newGroupName());
    List<Load> loads;
    try (SafetensorsReader model = SafetensorsReader.open(settings.model())) {
      loads = settings.pack(model.manifest(), protocol);
    }
    InetSocketAddress store = addressOf(settings);
    int world = settings.servers().size() + 1;
    DryRun run = new DryRun(settings.servers());
    run.all(protocol.describe().getFirst());
    protocol.describeModel(Reply.of(200, "")).stream().findFirst().ifPresent(run::all);
    run.each(i ->
        protocol.join(
            new Protocol.Invitation(store.getHostString(), store.getPort(), i + 1, world)));
    if (settings.checkLink() && protocol instanceof Sglang sglang) {
      run.all(Sglang.HAS_BEGIN);
      run.all(sglang.probe());
    }
    run.all(protocol.pause());
    protocol.flush().ifPresent(run::all);
    run.all(protocol.begin());
    for (int i = 0; i < loads.size(); i++) {
      run.all(protocol.update(loads.get(i).tensors(), i == loads.size() - 1));
    }
    run.all(protocol.end(true));
    run.all(protocol.resume());
    protocol.leave().ifPresent(run::all);
    return new PushPlan(
        loads.stream().map(load -> new PushPlan.Bucket(load.tensors(), load.bytes())).toList(),
        Pipeline.deviceBytes(loads),
        List.copyOf(run.requests));
  }

  private void all(Call call) {
    each(_ -> call);
  }

  private void each(IntFunction<Call> callOfServer) {
    for (int i = 0; i < servers.size(); i++) {
      Call call = callOfServer.apply(i);
      requests.add(
          new PushPlan.Request(call.method(), Endpoint.resolve(servers.get(i), call), call.body()));
    }
  }
}
