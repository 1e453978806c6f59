"""The Python side of `bench --case calls`: one generator, behind grpcio or TensorRelay.

Usage: calls_worker.py FOLDER grpc|services|streams auto|shm|tcp
"""

import asyncio
import functools
import os
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

STAMP = struct.Struct("<qq")


@functools.cache
def make_body(size: int) -> bytes:
    return bytes(1 + i % 251 for i in range(size))


async def generate(request: bytes) -> AsyncIterator[bytes]:
    """Every call has the same ticks, as those of one batch of a model do."""
    call, start_ns, tick_ns, ticks, size = struct.unpack("<5q", request)
    body = make_body(size)
    for tick in range(ticks):
        await asyncio.sleep((start_ns + tick * tick_ns - time.monotonic_ns()) / 1e9)
        yield STAMP.pack(call, tick) + body


async def serve_grpc(folder: Path) -> None:
    import grpc

    async def answer(request: bytes, _context: object) -> AsyncIterator[bytes]:
        async for message in generate(request):
            yield message

    server = grpc.aio.server()
    methods = {"generate": grpc.unary_stream_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bench", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    announce(folder, port)
    await asyncio.to_thread(attend)
    await server.stop(None)


async def serve_services(folder: Path, transport: str) -> None:
    import tensor_relay

    server = tensor_relay.Server("127.0.0.1:0", transport=transport, device="cpu", arrays="numpy")

    @server.route("generate", max_calls=4096)
    async def answer(request: tensor_relay.Message, _call: object) -> AsyncIterator[object]:
        async for message in generate(request["data"]):
            yield {"data": message}

    async with server:
        announce(folder, server.port)
        await asyncio.to_thread(attend)


async def serve_streams(folder: Path, transport: str) -> None:
    import numpy as np

    import tensor_relay

    async def answer(stream: tensor_relay.Stream) -> None:
        (request,) = [np.asarray(tensor).tobytes() async for tensor in stream]
        await stream.send(np.frombuffer(message, np.uint8) async for message in generate(request))

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    announce(folder, port)
    async with await tensor_relay.connect(
        f"tcp://127.0.0.1:{port}",
        rank=0,
        world_size=2,
        transport=transport,
        device="cpu",
        arrays="numpy",
    ) as relay:
        serving = asyncio.create_task(relay.serve(answer))
        await asyncio.to_thread(attend)
        serving.cancel()


def announce(folder: Path, port: int) -> None:
    for name, value in {"pid": os.getpid(), "port": port}.items():
        draft = folder / f"{name}.draft"
        draft.write_text(str(value))
        draft.rename(folder / name)


def attend() -> None:
    """Answers until its input ends. The gateway does the timing."""
    print("result", flush=True)
    for _ in sys.stdin:
        print("result", flush=True)


def main() -> None:
    folder, carrier, transport = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    serve = serve_streams if carrier == "streams" else serve_services
    asyncio.run(serve_grpc(folder) if carrier == "grpc" else serve(folder, transport))


if __name__ == "__main__":
    main()
