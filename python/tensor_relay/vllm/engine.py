"""The weight-transfer engine, which only vLLM's workers import."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from tensor_relay.vllm.loading import Loader
from tensor_relay.vllm.receiver import Receiver

_Engine: Any = import_module("vllm.distributed.weight_transfer.base").WeightTransferEngine


@dataclass
class InitInfo:
    address: str
    push: str
    server: int


@dataclass
class UpdateInfo:
    push: str
    step: str


class RelayEngine(_Engine):  # type: ignore[misc]
    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: object, **keywords: object) -> None:
        super().__init__(*arguments, **keywords)
        loader = Loader(self.model, self.model_config, self.device)
        self._receiver = Receiver(loader.check, loader.load)

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self._receiver.invite(init_info.address, init_info.push, init_info.server)

    def start_weight_update(self) -> None:
        self._receiver.start()

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self._receiver.update(update_info.push, update_info.step)

    def finish_weight_update(self) -> None:
        self._receiver.finish()

    def shutdown(self) -> None:
        self._receiver.close()

    @staticmethod
    def trainer_send_weights(*_: object, **__: object) -> None:
        raise NotImplementedError("a trainer calls tensor_relay.vllm.push_weights")
