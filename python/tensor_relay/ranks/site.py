"""Where a rank listens, and by which addresses it and its peers reach each other."""

import asyncio
import contextlib
import ipaddress
import re
import secrets
import socket

from tensor_relay.engine import net
from tensor_relay.engine.net import Endpoint, is_loopback
from tensor_relay.ranks.settings import Settings
from tensor_relay.ranks.topology import Card

_LOOKUP_PAUSE = 0.25
_LITERAL_OR_LOCALHOST = re.compile(r"(?i)[0-9.]+|.*:.*|ip6-loopback|(.*[.-])?localhost[46]?(\..*)?")
_REMEDY = (
    "give every rank the same secret in TENSOR_RELAY_SECRET or secret=, or declare the network "
    "trusted with trusted_network=True or TENSOR_RELAY_TRUSTED_NETWORK=1"
)


def _is_wildcard(host: str) -> bool:
    return ipaddress.ip_address(host).is_unspecified


def _hides_this_host(name: str, host: str) -> bool:
    """Debian's hosts file gives loopback for the name that other hosts know this one by."""
    return is_loopback(host) and not _LITERAL_OR_LOCALHOST.fullmatch(name)


class Site:
    """Whatever would be open to other hosts by accident is a `ValueError`, before it is bound."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._allows_other_hosts = settings.secret is not None or settings.trusted_network
        self._name, self._port = settings.listen_address() or (settings.store_address()[0], 0)
        self._listen: list[Endpoint] = []
        self._store: list[Endpoint] = []
        self._unknown: str | None = None

    async def survey(self) -> None:
        """Waits until the names resolve, which a container's may do only after it has begun."""
        if self._settings.listen_on:
            self._listen = await self._resolve(self._name, self._port)
            self._check(self._listen[0].host)
        self._store = await self._resolve(*self._settings.store_address())
        if not self._listen and self._store_is_off_loopback():
            self._check(self._store[0].host)

    def store_endpoints(self) -> list[Endpoint]:
        name = self._settings.store_address()[0]
        endpoints = [self._to_bind(name, endpoint) for endpoint in self._store]
        # A wildcard covers the other addresses of its family, and cannot be bound beside them.
        covered = {each.family for each in endpoints if _is_wildcard(each.host)}
        kept = [each for each in endpoints if _is_wildcard(each.host) or each.family not in covered]
        return list(dict.fromkeys(kept))

    def endpoint(self, towards_store: Endpoint) -> Endpoint:
        if self._listen:
            return self._to_bind(self._name, self._listen[0])
        address = (towards_store.host, 0, *towards_store.address[2:])
        return self._to_bind(self._name, Endpoint(towards_store.family, address))

    @staticmethod
    def new_card(bound: str, port: int, towards_store: Endpoint) -> Card:
        everywhere = _is_wildcard(bound)
        host = (towards_store.host if everywhere else bound).partition("%")[0]
        return Card(host, port, secrets.token_hex(16), everywhere and is_loopback(host))

    def locate(self, card: Card) -> Endpoint:
        """Where to dial a peer's card from here."""
        elsewhere = card.beside_store and self._store_is_off_loopback()
        host = self._store[0].host if elsewhere else card.address
        return Endpoint(socket.AF_INET6 if ":" in host else socket.AF_INET, (host, card.port))

    def obstacle(self) -> str:
        """Why ranks cannot come, to end an error with, or nothing."""
        if self._unknown is not None:
            return f"; unknown host {self._unknown!r}"
        found = self._listen or self._store
        if self._allows_other_hosts or not found or not _hides_this_host(self._name, found[0].host):
            return ""
        return (
            f"; {self._name!r} is {found[0].host} on this host, so it listens only on loopback. "
            f"For ranks on other hosts, {_REMEDY}"
        )

    async def _resolve(self, name: str, port: int) -> list[Endpoint]:
        self._unknown = name
        while True:
            with contextlib.suppress(socket.gaierror):
                found = await net.resolve(name, port)
                self._unknown = None
                return found
            await asyncio.sleep(_LOOKUP_PAUSE)

    def _store_is_off_loopback(self) -> bool:
        return not any(is_loopback(each.host) or _is_wildcard(each.host) for each in self._store)

    def _to_bind(self, name: str, endpoint: Endpoint) -> Endpoint:
        self._check(endpoint.host)
        if self._allows_other_hosts and _hides_this_host(name, endpoint.host):
            wildcard = "::" if endpoint.family == socket.AF_INET6 else "0.0.0.0"
            return Endpoint(endpoint.family, (wildcard, endpoint.address[1]))
        return endpoint

    def _check(self, host: str) -> None:
        if not self._allows_other_hosts and not is_loopback(host):
            raise ValueError(
                f"{host} is off loopback and there is no secret, so whoever can reach this host "
                f"could join: {_REMEDY}"
            )
