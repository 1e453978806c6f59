"""The entry point. vLLM runs it in each of its processes, so it loads nothing more."""

import contextlib
from importlib import import_module


def register() -> None:
    """Offers the back end `tensor_relay` to `--weight-transfer-config`."""
    try:
        factory = import_module("vllm.distributed.weight_transfer.factory")
    except ModuleNotFoundError:
        return  # A release without weight transfer must still start.
    with contextlib.suppress(ValueError):  # It is registered already.
        factory.WeightTransferEngineFactory.register_engine(
            "tensor_relay", "tensor_relay.vllm.engine", "RelayEngine"
        )
