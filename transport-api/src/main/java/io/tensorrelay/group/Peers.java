package io.tensorrelay.group;

/// What the other ranks of a group run. Nothing in a store tells, so it has to be said.
///
/// With any but [#TENSOR_RELAY], operations are paired by their order alone, as NCCL pairs them.
public enum Peers {
  /// This library.
  TENSOR_RELAY,
  /// `torch.distributed.init_process_group("nccl")`, without a `device_id`.
  PYTORCH,
  /// The same with a `device_id`, which makes the communicator at once.
  PYTORCH_EAGER,
  /// A second main group, as `init_custom_process_group` makes, whose `group_name` is the name.
  PYTORCH_CUSTOM,
  /// SGLang's `StatelessProcessGroup` with a `PyNcclCommunicator`.
  SGLANG,
  /// vLLM's `StatelessProcessGroup` with a `PyNcclCommunicator`.
  VLLM,
  /// Programs that call `ncclCommInitRank` with the unique id that the caller carries.
  NCCL
}
