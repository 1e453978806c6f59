package io.tensorrelay.benchmarks.peers;

import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Machine;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/// `torch.distributed`'s collectives, as a contender.
///
/// @param backend `gloo` or `nccl`
/// @param inStep whether each waits, untimed, until every rank has finished the last
/// @param python the interpreter that has PyTorch
public record CollectivePeer(String backend, int ranks, boolean inStep, String python)
    implements Contender {

  @Override
  public List<ProcessBuilder> processes(Path folder) throws IOException, InterruptedException {
    String script = Peer.unpack(python, folder, "torch_collectives.py");
    List<ProcessBuilder> processes = new ArrayList<>();
    for (int rank = 0; rank < ranks; rank++) {
      ProcessBuilder process =
          new ProcessBuilder(
              python,
              script,
              backend,
              Integer.toString(rank),
              Integer.toString(ranks),
              folder.toString(),
              Boolean.toString(inStep));
      process.environment().put("GLOO_SOCKET_IFNAME", "lo");
      if (backend.equals("nccl") && ranks > Machine.gpus()) {
        Machine.shareGpu(process, rank);
      }
      processes.add(process);
    }
    return processes;
  }
}
