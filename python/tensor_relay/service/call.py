"""A call as its handler sees it."""

import contextvars
import threading
import time
from collections.abc import Callable, Sequence

from tensor_relay.engine.link import Link
from tensor_relay.engine.memory.link_pools import LinkPools
from tensor_relay.engine.sink import Sink
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.message import AnyArray


class Cancelled(threading.Event):
    """Set when the client hangs up, the deadline passes, or the server ends the call."""

    def __init__(self) -> None:
        super().__init__()
        self._callbacks: set[Callable[[], None]] = set()

    def __bool__(self) -> bool:
        return self.is_set()

    def set(self) -> None:
        super().set()
        for callback in list(self._callbacks):
            callback()

    def add_callback(self, callback: Callable[[], None]) -> None:
        """It is called at least once, on any thread, and must not block or raise."""
        self._callbacks.add(callback)
        if self.is_set():
            callback()

    def remove_callback(self, callback: Callable[[], None]) -> None:
        self._callbacks.discard(callback)


class Call(Sink):
    """Any thread may use it. `trailers` are sent with the status, whichever that is.

    `Rows` can send its replies while its handler waits, which then returns None.
    """

    def __init__(
        self,
        route: str,
        headers: dict[str, str],
        deadline: float | None,
        link: Link,
        state: NamedStream,
        pools: LinkPools,
    ) -> None:
        super().__init__(link, state)
        self.route = route
        self.headers = headers
        # The id that the client gives itself.
        self.client = link.peer.name
        # By `time.monotonic`.
        self.deadline = deadline
        self.trailers: dict[str, str] = {}
        self.cancelled = Cancelled()
        self._pools = pools

    @property
    def time_left(self) -> float | None:
        """In seconds, or None without a deadline."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def empty(self, shape: int | Sequence[int], dtype: object, device: object = None) -> AnyArray:
        """An uninitialised tensor in this client's own pool, which it reads where it lies."""
        return self._link.arrays.empty(shape, dtype, device, self._pools)

    def _has_sent_rows(self) -> bool:
        # A handler's own replies go past the stream, straight to its outbox.
        return self._state.began_sending


# The call whose handler is running, from which the calls that it makes inherit.
current_call: contextvars.ContextVar[Call | None] = contextvars.ContextVar("call", default=None)
