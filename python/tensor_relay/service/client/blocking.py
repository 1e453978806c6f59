"""A client for scripts and for handlers on threads."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar, Unpack, cast

from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.message import Message, Payload
from tensor_relay.service.call import current_call
from tensor_relay.service.client.call import (
    HUNG_UP,
    CallOptions,
    Calls,
    ClientCall,
    ClientInterceptor,
    RunningCall,
)
from tensor_relay.service.client.client import Client, ClientStats, Request, is_many, source_of
from tensor_relay.service.client.member import Health
from tensor_relay.service.client.pool import Addresses
from tensor_relay.service.client.replies import Replies
from tensor_relay.service.messages import pack
from tensor_relay.service.settings import Options
from tensor_relay.service.status import Status, StatusError
from tensor_relay.service.threads import Threads
from tensor_relay.service.writer import ThreadWriter, Writer

_Result = TypeVar("_Result")


class _LoopThread:
    """An event loop on a daemon thread."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._stopped = False
        self._thread = threading.Thread(None, self._serve, "tensor-relay-client", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """In a copy of the caller's context."""
        if os.getpid() != self._process or threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError(
                "a BlockingClient cannot be used after a fork, or by its interceptor"
            )
        with self._lock:
            if self._stopped:
                work.close()
                raise StatusError(Status.UNAVAILABLE, "the client is closed")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            if not self._stopped:
                raise
            raise StatusError(Status.UNAVAILABLE, "the client is closed") from None
        finally:
            # After Ctrl-C. And an error that a variable holds would make a cycle with this frame.
            future.cancel()
            del future

    def post(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop has been closed.
            self._loop.call_soon_threadsafe(callback)

    def stop(self) -> None:
        with self._lock:
            if not self._stopped:
                self._stopped = True
                self.post(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        # Its runner finishes the tasks that are left, so that no caller waits for good.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()


class BlockingReplies:
    """As `Replies`. A call that a handler makes is cancelled with that handler's own."""

    def __init__(self, running: RunningCall, calls: Calls, thread: _LoopThread) -> None:
        self._reader = _Reader(running, calls, thread)
        self._call = running.call
        self._steps: Iterator[Message] | None = None

    @property
    def server(self) -> str | None:
        return self._call.server

    @property
    def trailers(self) -> dict[str, str]:
        return self._call.trailers

    def __iter__(self) -> Generator[Message, None, None]:
        return self._reader.iterate()

    def __next__(self) -> Message:
        if self._steps is None:
            self._steps = self._reader.iterate()
        return next(self._steps)

    def single(self) -> Message:
        return self._reader.single()

    def cancel(self) -> None:
        """Any thread may call this."""
        self._reader.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class _Reader:
    """Apart from `BlockingReplies`, so that dropping those drops its generator, with no cycle."""

    def __init__(self, running: RunningCall, calls: Calls, thread: _LoopThread) -> None:
        self._running = running
        self._gpu = calls.links.memory.gpu
        self._thread = thread
        self._parent = current_call.get()

    def iterate(self) -> Generator[Message, None, None]:
        with self._open():
            while (reply := self._thread.run(self._running.next())) is not None:
                yield self._hand_over(reply)

    def single(self) -> Message:
        with self._open():
            return self._hand_over(self._thread.run(Replies(self._running).single()))

    def cancel(self) -> None:
        self._thread.post(partial(self._running.fail, HUNG_UP))

    @contextlib.contextmanager
    def _open(self) -> Iterator[None]:
        if self._parent is not None:
            self._parent.cancelled.add_callback(self.cancel)
        try:
            yield
        finally:
            if self._parent is not None:
                self._parent.cancelled.remove_callback(self.cancel)
            self.cancel()

    def _hand_over(self, reply: Message) -> Message:
        if self._gpu:
            self._gpu.hand_over_all(reply.tensors)
        return reply


class BlockingClient:
    """As `Client`, with an event loop of its own. Any number of threads may share one."""

    def __init__(
        self,
        addresses: Addresses,
        *,
        interceptors: Sequence[ClientInterceptor] = (),
        **options: Unpack[Options],
    ) -> None:
        self._client = Client(addresses, interceptors=interceptors, **options)
        self._lock = threading.Lock()
        self._thread: _LoopThread | None = None
        self._connected: tuple[Calls, Threads] | None = None

    def call(self, route: str, request: Request = None, **options: Unpack[CallOptions]) -> Message:
        return self.stream(route, request, **options).single()

    def stream(
        self, route: str, request: Request = None, **options: Unpack[CallOptions]
    ) -> BlockingReplies:
        thread = self._loop_thread()
        calls, threads = self._connected or thread.run(self._connect())
        call, arrays = ClientCall.new(route, **options), calls.links.arrays
        # Packed on this thread, behind its CUDA stream.
        source = source_of(arrays, request)
        if is_many(request) and isinstance(request, Iterable):
            gpu = calls.links.memory.gpu
            within = gpu.as_on_this_thread() if gpu else contextlib.nullcontext()
            source = partial(_feed, threads, arrays, within, cast(Iterable[Payload], request))
        return BlockingReplies(RunningCall(calls, call, source), calls, thread)

    def health(self) -> dict[str, Health]:
        return self._loop_thread().run(self._client.health())

    def stats(self) -> ClientStats:
        async def read() -> ClientStats:
            return self._client.stats()

        try:
            return self._loop_thread().run(read())
        except StatusError:
            return self._client.stats()  # It is closed, so nothing changes any more.

    def close(self) -> None:
        thread = self._loop_thread()
        with contextlib.suppress(StatusError):
            thread.run(self._client.close())
        if self._connected is not None:
            self._connected[1].close()
        thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _loop_thread(self) -> _LoopThread:
        with self._lock:
            if self._thread is None:
                self._thread = _LoopThread()
            return self._thread

    async def _connect(self) -> tuple[Calls, Threads]:
        if self._connected is None:
            calls = self._client._connect()
            self._connected = calls, Threads(calls.links.memory)
        return self._connected


async def _feed(
    threads: Threads,
    arrays: Arrays,
    within: contextlib.AbstractContextManager[object],
    requests: Iterable[Payload],
    writer: Writer,
) -> None:
    """Iterates on a thread, since the source may block."""
    thread_writer = ThreadWriter(writer)

    def feed() -> None:
        try:
            with within:
                for request in requests:
                    if not thread_writer.write(pack(arrays, request)):
                        break
        finally:
            if isinstance(requests, Generator):
                requests.close()

    await threads.start(feed).result()
