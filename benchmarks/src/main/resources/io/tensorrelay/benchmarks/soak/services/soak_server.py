"""The soak's Python server, with the routes of SoakServer.java. It drains on SIGTERM.

Usage: soak_server.py ID LOG SHARED_MEMORY TRANSPORT DEVICE PATIENCE TIMEOUT
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import numpy as np
from soak_script import REPLY, Script, say

from tensor_relay import Call, Held, Message, Requests, Server

Reply = dict[str, object]
_NARROW_PAUSE = 0.005


def checked(request: Message) -> Script:
    script = Script.of(request)
    script.check(0, request)
    return script


def only_reply(script: Script) -> Reply:
    script.fail_if_asked()
    return script.message(script.contents(REPLY))


async def end(script: Script) -> None:
    script.fail_if_asked()
    if script.ending == "STALL":
        await asyncio.Event().wait()


async def unary(request: Message, _: Call) -> Reply:
    return only_reply(checked(request))


def blocking(request: Message, _: Call) -> Reply:
    return only_reply(checked(request))


def batched(requests: list[Message]) -> list[Reply]:
    return [only_reply(checked(request)) for request in requests]


def narrow(request: Message, call: Call) -> Reply:
    call.cancelled.wait(_NARROW_PAUSE)
    return only_reply(checked(request))


async def download(request: Message, _: Call) -> AsyncIterator[Reply]:
    script = checked(request)
    for index in range(script.replies):
        yield script.message(script.contents(REPLY + index))
    await end(script)


def pooled_download(request: Message, call: Call) -> Iterator[Reply]:
    script = checked(request)
    for index in range(script.replies):
        data, contents = call.empty(script.size, np.uint8), script.contents(REPLY + index)
        data[:] = contents if isinstance(data, np.ndarray) else data.new_tensor(contents)
        yield script.message(data)
    script.fail_if_asked()
    if script.ending == "STALL":
        call.cancelled.wait()


def upload(requests: Requests, call: Call) -> Reply:
    script, taken = Script.of(call.headers), 0
    for request in requests:
        script.check(taken, request)
        taken += 1
    if taken != script.requests:
        say("WRONG", f"the requests of call {script.id} looked complete after {taken}")
    return only_reply(script)


async def echo(requests: Requests, call: Call) -> AsyncIterator[Message]:
    script, taken = Script.of(call.headers), 0
    async for request in requests:
        script.check(taken, request)
        taken += 1
        yield request
    await end(script)


async def await_idle(server: Server, patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        stats = server.stats()
        if stats.held == Held() and not any(r.running or r.queued for r in stats.routes.values()):
            return
        if time.monotonic() > deadline:
            say("LEAKED", f"it holds {stats}")
            return
        await asyncio.sleep(0.01)


def follow_orders(server: Server, loop: asyncio.AbstractEventLoop, patience: float) -> None:
    """The only order is to check that it is idle. The input ends however the soak dies."""
    # Unbuffered, since a thread that holds the lock of sys.stdin would abort Python's exit.
    while os.read(0, 1024):
        asyncio.run_coroutine_threadsafe(await_idle(server, patience), loop).result()
        say("ANSWER", "")
    os._exit(1)


def main() -> None:
    name, log_path, shared_memory, transport, device, patience, timeout = sys.argv[1:]
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    async def record(call: Call, proceed: Callable[[], Awaitable[None]]) -> None:
        script = Script.of(call.headers)
        os.write(log, script.id.to_bytes(4, "big"))
        call.trailers["id"] = str(script.id)
        await proceed()

    server = Server(
        "127.0.0.1:0",
        id=name,
        interceptors=[record],
        transport=transport,
        device=device,
        arrays="numpy" if device == "cpu" else "torch",
        shared_memory_directory=shared_memory,
        drain_timeout=float(timeout),
        connect_timeout=float(timeout),
        peer_timeout=float(timeout),
    )
    server.route("unary")(unary)
    server.route("blocking")(blocking)
    server.route("batched", batch_size=8, batch_delay=0.001)(batched)
    server.route("narrow", max_calls=1, queue=1)(narrow)
    server.route("download")(download)
    server.route("pooled_download")(pooled_download)
    server.route("upload", stream_requests=True)(upload)
    server.route("echo", stream_requests=True)(echo)

    def on_bound() -> None:
        arguments = (server, asyncio.get_running_loop(), float(patience))
        threading.Thread(target=follow_orders, args=arguments, daemon=True).start()
        say("ANSWER", f"127.0.0.1:{server.port}")

    server.run(on_bound=on_bound)


if __name__ == "__main__":
    main()
