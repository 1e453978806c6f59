"""The replies of a call, as the application takes them."""

from collections.abc import AsyncGenerator
from typing import Self

from tensor_relay.message import Message
from tensor_relay.service.client.call import HUNG_UP, RunningCall
from tensor_relay.service.status import Outcome, Status


class Replies:
    """The call starts when they are first asked for. Whoever stops iterating hangs up."""

    def __init__(self, running: RunningCall) -> None:
        self._running = running
        self._steps: AsyncGenerator[Message, None] | None = None

    @property
    def server(self) -> str | None:
        """The id of the server that answered, once one has."""
        return self._running.call.server

    @property
    def trailers(self) -> dict[str, str]:
        """Empty until the call has ended."""
        return self._running.call.trailers

    def __aiter__(self) -> AsyncGenerator[Message, None]:
        # Only the loop holds this generator, so asyncio closes it as soon as the loop is left.
        return _iterate(self._running)

    async def __anext__(self) -> Message:
        if self._steps is None:
            self._steps = _iterate(self._running)
        return await anext(self._steps)

    async def single(self) -> Message:
        """The only reply, once the call has ended with OK."""
        running = self._running
        try:
            reply = await running.next()
            if reply is None or await running.next() is not None:
                count = "no reply" if reply is None else "several replies: use stream()"
                raise running.error(Outcome(Status.INTERNAL, f"the route sent {count}"))
            return reply
        finally:
            running.fail(HUNG_UP)

    def cancel(self) -> None:
        self._running.fail(HUNG_UP)

    async def aclose(self) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()


async def _iterate(running: RunningCall) -> AsyncGenerator[Message, None]:
    try:
        while (reply := await running.next()) is not None:
            yield reply
    finally:
        running.fail(HUNG_UP)
