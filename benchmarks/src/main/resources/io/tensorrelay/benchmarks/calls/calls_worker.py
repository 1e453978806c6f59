"""The Python side of `bench --case calls`: one generator, behind grpcio or a TensorRelay server.

Usage: calls_worker.py FOLDER grpc|auto|shm|tcp
"""

import asyncio
import functools
import os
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
    await asyncio.to_thread(attend, folder, port)
    await server.stop(None)


async def serve_services(folder: Path, transport: str) -> None:
    import tensor_relay

    server = tensor_relay.Server("127.0.0.1:0", transport=transport, device="cpu", arrays="numpy")

    @server.route("generate", max_calls=4096)
    async def answer(request: tensor_relay.Message, _call: object) -> AsyncIterator[object]:
        async for message in generate(request["data"]):
            yield {"data": message}

    async with server:
        await asyncio.to_thread(attend, folder, server.port)


def attend(folder: Path, port: int) -> None:
    """Tells the gateway, which does the timing, where it is. It lasts until its input ends."""
    for name, value in {"pid": os.getpid(), "port": port}.items():
        draft = folder / f"{name}.draft"
        draft.write_text(str(value))
        draft.rename(folder / name)
    print("result", flush=True)
    for _ in sys.stdin:
        print("result", flush=True)


def main() -> None:
    folder, carrier = Path(sys.argv[1]), sys.argv[2]
    asyncio.run(serve_grpc(folder) if carrier == "grpc" else serve_services(folder, carrier))


if __name__ == "__main__":
    main()
