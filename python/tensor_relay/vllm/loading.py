"""Gives weights to a model by vLLM's reloading of layers, for real or as a rehearsal."""

import contextlib
import logging
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch

from tensor_relay.vllm.receiver import Weights

_LAYERWISE = "vllm.model_executor.model_loader.reload.layerwise"
# vLLM builds a layer when its count of elements is full. From here it never is.
_NEVER_FULL = -(1 << 62)


class Loader:
    def __init__(self, model: Any, config: object, device: torch.device) -> None:  # noqa: ANN401
        self._model = model
        self._config = config
        self._device = device
        self._vllm = import_module(_LAYERWISE)

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        self._vllm.initialize_layerwise_reload(self._model)
        self._model.load_weights(weights)
        self._vllm.finalize_layerwise_reload(self._model, self._config)
        if self._device.type != "cpu":
            torch.accelerator.synchronize()

    @torch.no_grad()
    def check(self, weights: Weights) -> None:
        """Raises if the weights do not fit, or fill only part of a layer. It changes nothing."""
        last = "no tensor"

        def watched() -> Weights:
            nonlocal last
            for name, tensor in weights:
                last = f"'{name}' {list(tensor.shape)}"
                yield name, tensor

        with self._rehearsal():
            try:
                self._model.load_weights(watched())
            except Exception as error:
                # Its loaders often fail on a bare assertion.
                raise ValueError(f"the model refuses the push at {last}: {error!r}") from error
            for name, layer in self._model.named_modules():
                self._check_filled(name, layer)

    @contextlib.contextmanager
    def _rehearsal(self) -> Iterator[None]:
        """Meanwhile the layers' tensors are on the meta device, and the real ones are put aside."""
        infos = [self._vllm.get_layerwise_info(layer) for layer in self._model.modules()]
        if not all(hasattr(infos[0], field) for field in ("load_numel", "loaded_weights")):
            raise RuntimeError("tensor_relay does not know how this release of vLLM reloads")
        in_place: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._vllm.initialize_layerwise_reload(self._model)
        try:
            # vLLM leaves a few small ones where they are, and loads straight into them.
            tensors = [*self._model.parameters(), *self._model.buffers()]
            in_place = [(each, each.clone()) for each in tensors if not each.is_meta]
            for info in infos:
                info.load_numel = _NEVER_FULL
            yield
        finally:
            for info in infos:
                info.load_numel = 0
                info.loaded_weights.clear()
            for tensor, saved in in_place:
                tensor.copy_(saved)
            with _silenced(logging.getLogger(_LAYERWISE)):  # It warns of each unloaded layer.
                self._vllm.finalize_layerwise_reload(self._model, self._config)

    def _check_filled(self, name: str, layer: Any) -> None:  # noqa: ANN401
        """vLLM would take the rest of such a layer from uninitialised memory."""
        info = self._vllm.get_layerwise_info(layer)
        given = {parameter for parameter, _ in info.loaded_weights}
        # An attention layer has only scales, which have defaults.
        if not given or isinstance(layer, self._vllm.Attention | self._vllm.MLAAttention):
            return
        sizes = {
            key: tensor.numel()
            for key, tensor in self._vllm.get_layer_tensors(layer).items()
            if tensor.is_meta and tensor.numel() and key not in layer._non_persistent_buffers_set
        }
        if absent := sorted(sizes.keys() - given):
            raise ValueError(f"the push has part of '{name}', but not its {absent[0]}")
        filled, size = info.load_numel - _NEVER_FULL, sum(sizes.values())
        # A vocabulary is padded, and its loader checks the size itself.
        if filled < size and not hasattr(layer, "org_vocab_size"):
            raise ValueError(f"the push fills {filled} of the {size} elements of '{name}'")


@contextlib.contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    was, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was
