"""Runs each kind of handler, and says what its exceptions mean."""

import builtins
import inspect
import logging
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.errors import MissingValueError
from tensor_relay.service.call import Call
from tensor_relay.service.links import FROM_CLIENT
from tensor_relay.service.messages import pack
from tensor_relay.service.status import Outcome, Status, StatusError
from tensor_relay.service.threads import Threads
from tensor_relay.service.writer import ThreadWriter, Writer

_LOG = logging.getLogger("tensor_relay")


class Invocation(NamedTuple):
    """What a handler's run needs beside its request."""

    call: Call
    writer: Writer
    arrays: Arrays
    threads: Threads


def is_async(function: Callable[..., Any]) -> bool:
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


async def run_on_loop(handler: Callable[..., Any], request: object, invocation: Invocation) -> None:
    await _send(handler(request, invocation.call), invocation)


async def run_on_thread(
    handler: Callable[..., Any], request: object, invocation: Invocation
) -> None:
    work = partial(_call_blocking, handler, request, invocation, ThreadWriter(invocation.writer))
    unfinished = await invocation.threads.start(work).join()
    if unfinished is not None:
        await _send(unfinished, invocation)


def outcome_of(error: Exception, route: str) -> Outcome:
    """Logs an unexpected error, of which the client hears only the type."""
    while isinstance(error, builtins.ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, StatusError):
        return Outcome(error.status, error.message)
    if isinstance(error, MissingValueError) and error.source == FROM_CLIENT:
        return Outcome(Status.INVALID_ARGUMENT, f"the request has no value {error.args[0]!r}")
    _LOG.error("The handler of route %r failed", route, exc_info=error)
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if isinstance(error, (MemoryError, getattr(cuda, "OutOfMemoryError", MemoryError))):
        return Outcome(Status.RESOURCE_EXHAUSTED, "the handler ran out of memory")
    return Outcome(Status.UNKNOWN, f"the handler failed with {type(error).__name__}")


async def _send(result: Any, invocation: Invocation) -> None:  # noqa: ANN401
    call, writer, arrays, _ = invocation
    if inspect.isawaitable(result):
        result = await result
    if result is None and call._has_sent_rows():
        return
    if not isinstance(result, AsyncIterator):
        await writer.write(pack(arrays, result))
        return
    try:
        async for reply in result:
            if not await writer.write(pack(arrays, reply)):
                break
    finally:
        if isinstance(result, AsyncGenerator):
            await result.aclose()


def _call_blocking(
    handler: Callable[..., Any], request: object, invocation: Invocation, writer: ThreadWriter
) -> object:
    """Returns what is left for the event loop, if a plain function only wraps an async one."""
    call, _, arrays, _ = invocation
    if call.cancelled:
        return None
    result = handler(request, call)
    if inspect.isawaitable(result) or isinstance(result, AsyncGenerator):
        return result
    if result is None and call._has_sent_rows():
        return None
    try:
        for reply in result if isinstance(result, Iterator) else [result]:
            # Packed here, so that it is ordered behind this thread's CUDA stream.
            if not writer.write(pack(arrays, reply)):
                break
    finally:
        if isinstance(result, Generator):
            result.close()
    return None
