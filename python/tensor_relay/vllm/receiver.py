"""The steps of an update in one worker, apart from vLLM's classes."""

import os
import threading
from collections.abc import Callable, Iterable

import torch

from tensor_relay.vllm.download import LOG, Download

Weights = Iterable[tuple[str, torch.Tensor]]


class Receiver:
    """The model changes only in the step `load`, which needs nothing more from the pusher.

    Failures go to the pusher and are not raised: after one worker's exception, vLLM leaves the
    others' replies unread, and takes them for those to its next request.
    """

    def __init__(self, check: Callable[[Weights], None], load: Callable[[Weights], None]) -> None:
        self._check = check
        self._load = load
        self._downloads: dict[str, Download] = {}
        self._checked: str | None = None
        self._turn = threading.Lock()
        self._open = False

    def invite(self, address: str, push: str, server: int) -> None:
        if push in self._downloads:
            raise ValueError(f"the push {push} has been here already")
        for key, each in list(self._downloads.items()):
            # Only this worker may have lost a checked push's pusher, and the others would load it.
            if each.ended.is_set() and key != self._checked:
                self._downloads.pop(key).drop()
        self._downloads[push] = Download(
            address, push, server, self._turn, lambda: self._open, self._drop_checked
        )

    def start(self) -> None:
        self._open = True

    def update(self, push: str, step: str) -> None:
        download = self._downloads.get(push)
        if download is not None and step == "check":
            self._run_check(push, download)
        elif download is not None and step == "load" and self._checked == push:
            self._run_load(download)
        else:
            self._open = False  # As vLLM has it after an exception.
            raise ValueError(f"the push {push} is not ready for the step '{step}'")

    def finish(self) -> None:
        self._drop_checked()
        self._open, self._checked = False, None

    def close(self) -> None:
        while self._downloads:
            self._downloads.popitem()[1].stop()

    def _drop_checked(self) -> None:
        """For any thread. If its `load` still comes, that fails and this worker exits."""
        if (checked := self._downloads.get(self._checked or "")) is not None:
            checked.drop()

    def _run_check(self, push: str, download: Download) -> None:
        if push != self._checked:
            self._drop_checked()
        self._checked = None
        try:
            self._check(download.keep().tensors())
        except Exception as error:
            download.drop()
            download.report("checked", _describe(error))
        else:
            self._checked = push
            download.report("checked")

    def _run_load(self, download: Download) -> None:
        self._checked = None
        try:
            self._load(download.keep().tensors())
        except BaseException as error:
            # Nothing else keeps a server from being resumed with half of its weights.
            try:
                LOG.critical("The weights are partly loaded, so this worker exits", exc_info=True)
                download.report("loaded", f"{_describe(error)}; the worker has exited")
            finally:
                os._exit(1)
        download.drop()
        download.report("loaded")


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
