"""Puts the relay into the processes of a pipeline."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from typing import Any, TypeVar

from tensor_relay.sglang_omni.gpu_relay import OmniGpuRelay
from tensor_relay.sglang_omni.relay import OmniRelay

_Config = TypeVar("_Config")
_NOT_OFFERED: Any = object()


def install(gpu: bool = True) -> None:
    """Takes the place of this process's `shm` relay, and with `gpu` of its `cuda_ipc` relay."""
    # Its router knows only its own names, and a later import of this one would take the name back.
    import_module("sglang_omni.relay.shm")
    base = import_module("sglang_omni.relay.base")
    base.Relay.register(OmniRelay)
    base.RELAY_REGISTRY["shm"] = OmniRelay
    if gpu:
        import_module("sglang_omni.relay.cuda_ipc")
        base.RELAY_REGISTRY["cuda_ipc"] = OmniGpuRelay


def use_relay(config: _Config, gpu: bool = True) -> _Config:
    """A copy of a `PipelineConfig`, in which each stage calls `install` before its own factory."""
    original: Any = config
    copy = original.model_copy(deep=True)
    wrapper = f"{__name__}.make_stage"
    for stage in copy.stages:
        if stage.factory != wrapper:
            configured = [*stage.factory_args, *copy.runtime_overrides.get(stage.name, ())]
            stage.factory_args |= {"own_factory": stage.factory, "configured": configured}
            stage.factory = wrapper
        stage.factory_args["relay_on_gpu"] = gpu
    result: _Config = copy
    return result


def make_stage(
    own_factory: str,
    configured: Sequence[str],
    relay_on_gpu: bool,
    model_path: str = _NOT_OFFERED,
    gpu_id: int | None = _NOT_OFFERED,
    total_gpu_memory_fraction: float = _NOT_OFFERED,
    **arguments: object,
) -> object:
    """The launcher offers those three only to a factory that declares them, and so does this."""
    install(relay_on_gpu)
    module, _, name = own_factory.rpartition(".")
    factory = getattr(import_module(module), name)
    wanted = {*inspect.signature(factory).parameters, *configured}
    offered = {
        "model_path": model_path,
        "gpu_id": gpu_id,
        "total_gpu_memory_fraction": total_gpu_memory_fraction,
    }
    for key, value in offered.items():
        if key in wanted and value is not _NOT_OFFERED:
            arguments[key] = value
    return factory(**arguments)
