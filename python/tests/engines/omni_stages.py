"""Toy stages, which sglang-omni's launcher imports in their own processes."""

import queue

import torch
from sglang_omni.platforms import current_platform
from sglang_omni.relay.base import RELAY_REGISTRY
from sglang_omni.scheduling.messages import OutgoingMessage
from sglang_omni.scheduling.simple_scheduler import SimpleScheduler

from tensor_relay.sglang_omni import ServiceStage


def scheduler(compute):
    def run(payload):
        payload.data = compute(payload)
        return payload

    return SimpleScheduler(run)


def make(model_path):
    def compute(payload):
        inputs = payload.request.inputs
        return inputs | {"model": model_path, "x": torch.arange(inputs["size"]) + inputs["first"]}

    return scheduler(compute)


def negate():
    return scheduler(lambda payload: {"y": -payload.data["x"]})


def merge(payloads):
    first, *others = payloads.values()
    for other in others:
        first.data |= other.data
    return first


def check():
    def compute(payload):
        data, inputs = payload.data, payload.request.inputs
        expected = torch.arange(inputs["size"]) + inputs["first"]
        right = torch.equal(data["x"], expected) and torch.equal(data["y"], -expected)
        return {"right": right, "model": data["model"], "relay": RELAY_REGISTRY["shm"].__name__}

    return scheduler(compute)


def streaming_service(**arguments):
    # Its router lets a stage stream host tensors only where the platform's device is another.
    current_platform.device_type = "cuda"
    return ServiceStage(**arguments)


class Collect:
    """Answers with the chunks that were streamed to it."""

    def __init__(self):
        self.inbox, self.outbox = queue.Queue(), queue.Queue()

    def start(self):
        chunks = {}
        while (message := self.inbox.get()) is not None:
            seen = chunks.setdefault(message.request_id, [])
            if message.type == "stream_chunk":
                metadata = message.data.metadata
                seen.append([message.data.data.tolist(), metadata["step"].item()])
            elif message.type == "new_request":
                result = {"chunks": seen, "trailers": message.data.data}
                self.outbox.put(OutgoingMessage(message.request_id, "result", result))

    def stop(self):
        self.inbox.put(None)

    def abort(self, request_id):
        pass
