"""Runs the application's blocking code."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from tensor_relay.engine.memory.memory import Memory

_IDLE_LIMIT = 10.0
_Result = TypeVar("_Result")


class Threads:
    """As many as there are jobs. They are daemons, so a stuck one cannot keep the process alive."""

    def __init__(self, memory: Memory) -> None:
        self._gpu = memory.gpu
        self._lock = threading.Lock()
        # The last to finish is the first to be used, which lets the others time out.
        self._idle: list[queue.SimpleQueue[Callable[[], Callable[[], None]] | None]] = []
        self._closed = False

    def start(self, work: Callable[[], _Result]) -> "Job[_Result]":
        """Runs it in a copy of the caller's context. Raises MemoryError if there is no thread."""
        job = Job(self._on_gpu(work) if self._gpu else work, lambda: self._closed)
        with self._lock:
            jobs = self._idle.pop() if self._idle else None
        if jobs is None:
            jobs = queue.SimpleQueue()
            try:
                threading.Thread(
                    None, self._serve, "tensor-relay-call", [jobs], daemon=True
                ).start()
            except RuntimeError as error:
                raise MemoryError(str(error)) from None
        jobs.put(job.run)
        return job

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _on_gpu(self, work: Callable[[], _Result]) -> Callable[[], _Result]:
        def run() -> _Result:
            assert self._gpu is not None
            self._gpu.make_current()
            return work()

        return run

    def _serve(self, jobs: "queue.SimpleQueue[Callable[[], Callable[[], None]] | None]") -> None:
        while True:
            try:
                run = jobs.get(timeout=_IDLE_LIMIT)
            except queue.Empty:
                with self._lock:
                    if jobs in self._idle:
                        self._idle.remove(jobs)
                        return
                continue
            if run is None:
                return
            report = run()
            # Idle before anyone hears of it, so that the next job needs no new thread.
            with self._lock:
                if self._closed:
                    jobs.put(None)
                else:
                    self._idle.append(jobs)
            report()
            del run, report


class Job(Generic[_Result]):
    def __init__(self, work: Callable[[], _Result], is_abandoned: Callable[[], bool]) -> None:
        self._is_abandoned = is_abandoned
        self._work = [work]
        self._context = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._finished = asyncio.Event()
        # Handed over by popping, so that no cycle through a traceback holds a tensor.
        self._results: list[_Result] = []
        self._errors: list[BaseException] = []

    def run(self) -> Callable[[], None]:
        """On its thread. Returns what tells the event loop."""
        try:
            self._results.append(self._context.run(self._work.pop()))
        except BaseException as error:
            self._errors.append(error if isinstance(error, Exception) else _as_exception(error))
        return self._report

    async def result(self) -> _Result:
        """Cancelling leaves the thread running."""
        await self._finished.wait()
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    async def join(self) -> _Result:
        """As `result`, but a cancel takes effect only when the thread has returned."""
        cancelled = False
        while not self._finished.is_set():
            try:
                await self._finished.wait()
            except asyncio.CancelledError:
                # A process that is ending must not wait for a stuck thread.
                if self._is_abandoned():
                    raise
                cancelled = True
        if cancelled and not self._errors:
            raise asyncio.CancelledError
        return await self.result()

    def _report(self) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop has been closed.
            self._loop.call_soon_threadsafe(self._finished.set)


def _as_exception(error: BaseException) -> Exception:
    """A `SystemExit` would end the event loop, and with it every other call."""
    wrapped = RuntimeError(f"a thread raised {error!r}")
    wrapped.__cause__ = error
    return wrapped
