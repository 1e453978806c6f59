"""Keeps the addresses of one host name up to date."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Callable

from tensor_relay.engine import net
from tensor_relay.service.links import Links

_PERIOD = 5.0
_PERIOD_WHEN_STARVED = 1.0
# However many calls ask.
_SHORTEST_PAUSE = 0.1


class Name:
    """A lookup that fails leaves the last answer. A literal address is looked up once."""

    def __init__(
        self,
        host: str,
        port: int,
        links: Links,
        is_starved: Callable[[], bool],
        on_lookup: Callable[[], None],
    ) -> None:
        self.host, self.port = host, port
        self.endpoints: list[net.Endpoint] = []
        self.lookups = 0
        self.problem = "it has not been resolved yet"
        self.is_literal = _is_literal(host)
        self._limit = links.settings.connect_timeout
        self._is_starved = is_starved
        self._on_lookup = on_lookup
        self._hurried = asyncio.Event()
        self._task = links.spawn(self._keep_resolved())

    def hurry(self) -> None:
        self._hurried.set()

    def close(self) -> None:
        self._task.cancel()

    async def _keep_resolved(self) -> None:
        while True:
            try:
                async with asyncio.timeout(self._limit):
                    self.endpoints = await net.resolve(self.host, self.port)
            except OSError as error:
                self.problem = f"it cannot be resolved: {str(error) or 'the lookup timed out'}"
            self.lookups += 1
            self._hurried.clear()
            self._on_lookup()
            if self.is_literal:
                return
            await asyncio.sleep(_SHORTEST_PAUSE)
            for _ in range(round(_PERIOD / _PERIOD_WHEN_STARVED)):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_PERIOD_WHEN_STARVED):
                        await self._hurried.wait()
                if self._hurried.is_set() or self._is_starved():
                    break


def _is_literal(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
