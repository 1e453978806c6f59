"""The servers that a client knows, and the choice among them."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterable, Collection, Iterable

from tensor_relay.engine.waiting import Signal
from tensor_relay.service.client.member import Health, Member, ServerLink
from tensor_relay.service.client.names import Name
from tensor_relay.service.links import Links
from tensor_relay.service.settings import format_address, parse_address

_LOG = logging.getLogger("tensor_relay")
# So that the first calls do not all go to whichever server answered first.
_FIRST_DIALS_LIMIT = 0.5

Addresses = str | Iterable[str] | AsyncIterable[str | Iterable[str]]


def parse_addresses(addresses: str | Iterable[str]) -> list[tuple[str, int]]:
    texts = addresses.split(",") if isinstance(addresses, str) else addresses
    return list(dict.fromkeys(map(parse_address, texts)))


class Attempts:
    """Makes each lookup and dial happen once more for one caller, and says when all have."""

    def __init__(self) -> None:
        self._before: dict[Name | Member, int] = {}

    def are_over(self, names: Iterable[Name], members: Iterable[Member]) -> bool:
        counts: list[tuple[Name | Member, int]] = [
            *((name, name.lookups) for name in names if not (name.is_literal and name.lookups)),
            *((member, member.failed_dials) for member in members if not member.has_answered()),
        ]
        pending = [each for each, count in counts if self._before.setdefault(each, count) == count]
        for each in pending:
            each.hurry()
        return not pending


class Pool:
    def __init__(
        self, addresses: list[tuple[str, int]] | AsyncIterable[str | Iterable[str]], links: Links
    ) -> None:
        self.changed = Signal()
        self._links = links
        self._names: dict[tuple[str, int], Name] = {}
        self._members: dict[str, Member] = {}
        self._turn = 0
        # Whether the first list has come, and whether the first dials have had their time.
        self._has_list = self._is_warm = False
        self._timers: list[asyncio.TimerHandle] = []
        self._is_warming = False
        self._follower: asyncio.Task[None] | None = None
        if isinstance(addresses, list):
            self._set(addresses)
        else:
            self._follower = links.spawn(self._follow(addresses))
            limit = links.settings.connect_timeout
            self._timers.append(links.loop.call_later(limit, self._stop_waiting_for_list))

    def choose(
        self, affinity: str | None, tried: Collection[object]
    ) -> tuple[str, ServerLink] | None:
        """The address and the link of the best ready server, among those not tried."""
        if not self._is_warm:
            return None
        ready: list[tuple[str, ServerLink]] = [
            (address, server)
            for address, member in self._members.items()
            if (server := member.server) and server.is_ready() and server.period not in tried
        ]
        if len(ready) <= 1:
            return ready[0] if ready else None
        if affinity is not None:
            ready.sort(key=lambda each: _weight(affinity, each[0]))
            return ready[-1]
        start = self._turn % len(ready)
        order = [*range(start, len(ready)), *range(start)]
        best: int = min(order, key=lambda index: ready[index][1].open_calls())
        self._turn = best + 1
        return ready[best]

    def has_tried_all(self, attempts: Attempts) -> bool:
        return attempts.are_over(self._names.values(), self._members.values()) and self._has_list

    def health(self) -> dict[str, Health]:
        unresolved = {
            format_address(name.host, name.port): Health(False, None, name.problem, 0)
            for name in self._names.values()
            if not name.endpoints
        }
        return {address: member.health() for address, member in self._members.items()} | unresolved

    def close(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
        for timer in self._timers:
            timer.cancel()
        self._set([])

    async def _follow(self, lists: AsyncIterable[str | Iterable[str]]) -> None:
        try:
            async for addresses in lists:
                try:
                    self._set(parse_addresses(addresses))
                except (TypeError, ValueError) as error:
                    _LOG.warning("Keeping the last list of servers: %s", error)
                # A source that never waits would keep the event loop.
                await asyncio.sleep(0)
        except Exception:
            _LOG.exception("The source of addresses failed, so its last list stays")
        self._stop_waiting_for_list()

    def _stop_waiting_for_list(self) -> None:
        if not self._has_list:
            self._set([])

    def _set(self, addresses: list[tuple[str, int]]) -> None:
        self._has_list = True
        old = self._names
        self._names = {
            address: old.pop(address)
            if address in old
            else Name(*address, self._links, self._is_starved, self._update_members)
            for address in addresses
        }
        for name in old.values():
            name.close()
        self._update_members()

    def _update_members(self) -> None:
        old, self._members = self._members, {}
        for name in self._names.values():
            for endpoint in name.endpoints:
                address = format_address(endpoint.host, name.port)
                if address not in self._members:
                    self._members[address] = (
                        old.pop(address)
                        if address in old
                        else Member(address, endpoint, name.host, self._links, self._on_change)
                    )
        for member in old.values():
            member.close()
        self._on_change()

    def _is_starved(self) -> bool:
        return not any(each.server and each.server.is_ready() for each in self._members.values())

    def _on_change(self) -> None:
        if not self._is_warm and self._members:
            resolved = all(name.lookups for name in self._names.values())
            if resolved and all(m.failed_dials or m.has_answered() for m in self._members.values()):
                self._is_warm = True
            elif not self._is_warming and not self._is_starved():
                self._is_warming = True
                self._timers.append(self._links.loop.call_later(_FIRST_DIALS_LIMIT, self._warm))
        self.changed.fire()

    def _warm(self) -> None:
        self._is_warm = True
        self.changed.fire()


def _weight(key: str, address: str) -> bytes:
    return hashlib.sha256(f"{key}\n{address}".encode()).digest()
