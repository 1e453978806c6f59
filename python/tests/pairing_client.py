"""The client of the JVM's PairingSuite. Its arguments are a port, a transport and a device.

Each line of its input is a call, and it prints a line for each when that has ended. Both are URL
queries.
"""

import asyncio
import sys
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

import torch

import tensor_relay

port, transport, device = sys.argv[1:]


def request(order, index):
    message = {name: int(order[name]) for name in ("count", "pause") if name in order}
    if "text" in order:
        message["text"] = order["text"]
    if "bytes" in order:
        seeded = torch.Generator().manual_seed(index)
        values = torch.randint(256, (int(order["bytes"]),), dtype=torch.uint8, generator=seeded)
        message["x"] = values.to(device)
    if "values" in order:
        ids = torch.tensor([1, 2, 3], dtype=torch.int32)
        message |= {"name": "é😀", "number": 1 << 60, "ratio": 0.25, "flag": True, "raw": b"\0\xff"}
        message |= {"long": "a" * 100_000, "ids": ids, "kv": [{"k.0": ids, 7: (None, b"", 1.0)}]}
    return message


def contents(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.cpu().numpy().tobytes()
    if isinstance(value, Mapping):
        return {key: contents(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [contents(inner) for inner in value]
    return type(value), value


async def call(client, order):
    many = (request(order, n) for n in range(int(order.get("requests", 0))))
    replies = client.stream(
        order["route"],
        many if "requests" in order else request(order, 0),
        headers={name: order[name] for name in ("user", "traceparent") if name in order},
        timeout=int(order["deadline"]) / 1000 if "deadline" in order else None,
    )
    result = {"id": order["id"], "status": "OK", "description": "", "replies": 0, "same": 0}
    try:
        async for reply in replies:
            result["same"] += contents(reply) == contents(request(order, result["replies"]))
            result["replies"] += 1
            result["text"] = reply.get("text", "")
            result["device"] = reply["x"].device if "x" in reply else ""
            if result["replies"] == int(order.get("take", -1)):
                result["status"] = "CANCELLED"
                break
    except tensor_relay.StatusError as error:
        result |= {"status": error.status.name, "description": error.message}
    result["server"] = replies.server or ""
    result |= {f"trailer.{name}": value for name, value in replies.trailers.items()}
    print("result", urlencode(result), flush=True)


async def main():
    async with (
        tensor_relay.Client(f"127.0.0.1:{port}", transport=transport, device=device) as client,
        asyncio.TaskGroup() as calls,
    ):
        while line := await asyncio.to_thread(sys.stdin.readline):
            calls.create_task(call(client, dict(parse_qsl(line.strip(), keep_blank_values=True))))


asyncio.run(main())
