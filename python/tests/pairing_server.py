"""The server of the JVM's PairingSuite. Its arguments are a port and a device."""

import asyncio
import sys
from collections import Counter

import tensor_relay
from tensor_relay import Status, StatusError

port, device, transport = sys.argv[1:]
address = f"127.0.0.1:{port}"
server = tensor_relay.Server(
    address, id="worker", device=device, transport=transport, max_message_bytes=32 << 20
)
itself = tensor_relay.BlockingClient(address, device="cpu")
counts = Counter()


@server.route("echo", stream_requests=True)
async def echo(requests, call):
    async for request in requests:
        call.trailers["landed"] = str(request["x"].device) if "x" in request else ""
        yield request


@server.route("read")
async def read(request, call):
    values = [
        request["name"],
        request["number"] + 1,
        request["ratio"] * 2,
        "yes" if request["flag"] is True else "no",
        request["raw"].hex(),
        len(request["long"]),
        int(request["ids"].sum()),
    ]
    return {"text": f"[{', '.join(map(str, values))}]"}


@server.route("count")
async def count(request, call):
    for n in range(request["count"]):
        await asyncio.sleep(request.get("pause", 0) / 1000)
        counts["made"] += 1
        yield {"text": str(n)}


@server.route("total", stream_requests=True)
def total(requests, call):
    size = sum(request["x"].nbytes for request in requests)
    counts["made"] += 1
    return {"text": str(size)}


@server.route("first", stream_requests=True)
def first(requests, call):
    return next(iter(requests))


@server.route("fail")
def fail(request, call):
    yield {"text": "1"}
    yield {"text": "2"}
    call.trailers["user"] = call.headers.get("user", "")
    if request["text"] == "status":
        raise StatusError(Status.NOT_FOUND, "no such café")
    raise (MemoryError if request["text"] == "memory" else ValueError)("private")


@server.route("wait", max_calls=1, queue=0)
def wait(request, call):
    counts["waiting"] += 1
    call.cancelled.wait()
    counts["cancelled"] += 1
    counts["waiting"] -= 1


@server.route("forward")
def forward(request, call):
    return itself.call("context", request)


@server.route("context")
async def context(request, call):
    return {"text": f"{int(call.time_left // 60)} {call.headers['traceparent']}"}


@server.route("batch", batch_size=3, batch_delay=3600)
def batch(requests):
    return [{"text": f"{request['text']} of {len(requests)}"} for request in requests]


@server.route("state")
async def state(request, call):
    held = server.stats().held
    own = " ".join(f"{name}={counts[name]}" for name in ("made", "waiting", "cancelled"))
    return {"text": f"{own} calls={held.streams - 1} held={held.outgoing + held.incoming}"}


server.run(on_bound=lambda: print("ready", flush=True))
