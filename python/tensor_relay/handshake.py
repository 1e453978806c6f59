"""The first four frames on a connection: a HELLO each way, and a proof of the secret each way."""

import asyncio
import hmac
import ipaddress
import secrets
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from . import wire
from .errors import MismatchError, ProtocolError, check
from .settings import Settings

Fields = Mapping[str, str]


class DeclinedError(Exception):
    """A dial that the listener did not welcome."""

    def __init__(self, verdict: str, why: str, peer: int = -1) -> None:
        super().__init__(wire.printable(why))
        self.verdict = verdict
        self.peer = peer  # The rank that an UNPROVEN peer claims.


class Card(NamedTuple):
    """Where one start of a rank listens."""

    address: str
    port: int
    nonce: str
    # It listens on every interface of the store's host, and knows only the loopback address.
    beside_store: bool = False

    @staticmethod
    def parse(text: str) -> "Card":
        try:
            address, port, nonce, *more = text.split(" ")
            check(0 < int(port) < 65536, "its port is out of range")
            return Card(str(ipaddress.ip_address(address)), int(port), nonce, more[:1] == ["*"])
        except ValueError:
            raise ProtocolError("its address is malformed") from None

    def __str__(self) -> str:
        return f"{self.address} {self.port} {self.nonce}" + (" *" if self.beside_store else "")


class Conversation:
    """Reads one frame at a time and only when asked, so that what follows is left for the link."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._loop = asyncio.get_running_loop()

    async def say(self, fields: Fields) -> None:
        frame = wire.frame(wire.Frame.HANDSHAKE, wire.attributes(fields))
        await self._loop.sock_sendall(self.socket, frame)

    async def hear(self) -> dict[str, str]:
        (length,) = wire.I32.unpack(await self._read(4))
        check(0 < length <= wire.HANDSHAKE_BYTES, "a frame's length is out of range")
        body = await self._read(length)
        check(body[0] == wire.Frame.HANDSHAKE, "it did not keep to the handshake")
        return wire.Reader(body).attributes()

    async def _read(self, nbytes: int) -> bytes:
        data = b""
        while len(data) < nbytes:
            more = await self._loop.sock_recv(self.socket, nbytes - len(data))
            check(more != b"", "its connection ended")
            data += more
        return data


@dataclass(frozen=True)
class Hello:
    rank: int
    world: int
    engine: str
    card: Card
    transport: str
    send_to: frozenset[int] | None
    receive_from: frozenset[int] | None
    salt: int
    run: str = ""  # Only this rank's own is known.

    @staticmethod
    def of(settings: Settings, card: Card) -> "Hello":
        engine = settings.engine_id or f"rank-{settings.rank}"
        salt = secrets.randbits(64) - (1 << 63)
        rank, world, transport = settings.rank, settings.world_size, settings.transport
        return Hello(
            rank, world, engine, card, transport, *settings.topology(), salt, settings.run_id
        )

    @staticmethod
    def read(fields: Fields) -> "Hello":
        def ranks(text: str) -> frozenset[int] | None:
            return None if text == "*" else frozenset(int(rank) for rank in text.split(",") if rank)

        try:
            if int(fields["version"]) != wire.VERSION:
                raise MismatchError(
                    f"this rank speaks protocol version {wire.VERSION}, "
                    f"but rank {int(fields['rank'])} speaks version {int(fields['version'])}"
                )
            return Hello(
                int(fields["rank"]),
                int(fields["world"]),
                wire.printable(fields["engine"]),
                Card.parse(fields["card"]),
                wire.printable(fields["transport"]),
                ranks(fields["sendTo"]),
                ranks(fields["receiveFrom"]),
                int(fields["salt"]),
            )
        except (KeyError, ValueError):
            raise ProtocolError("its HELLO is malformed") from None

    def fields(self) -> dict[str, str]:
        def text(ranks: frozenset[int] | None) -> str:
            return "*" if ranks is None else ",".join(map(str, sorted(ranks)))

        return {
            "version": str(wire.VERSION),
            "rank": str(self.rank),
            "world": str(self.world),
            "engine": self.engine,
            "card": str(self.card),
            "transport": self.transport,
            "sendTo": text(self.send_to),
            "receiveFrom": text(self.receive_from),
            # Never the same twice, so two relays of one process meet as any others do.
            "process": secrets.token_hex(16),
            "salt": str(self.salt),
            "challenge": secrets.token_hex(16),
        }

    def has_edge_to(self, other: "Hello") -> bool:
        sends = self.send_to is None or other.rank in self.send_to
        receives = other.receive_from is None or self.rank in other.receive_from
        if self.send_to is not None and other.receive_from is not None and sends != receives:
            raise MismatchError(
                f"the topologies disagree: rank {self.rank} "
                f"{'sends' if sends else 'does not send'} to rank {other.rank}, which "
                f"{'receives' if receives else 'does not receive'} from it"
            )
        return sends and receives


class Greeting:
    """A peer that has proved the secret, and whose settings go with this rank's."""

    def __init__(self, conversation: Conversation, own: Hello, peer: Hello) -> None:
        if own.world != peer.world:
            raise MismatchError(
                f"rank {own.rank} has world size {own.world}, "
                f"but rank {peer.rank} has world size {peer.world}"
            )
        self.conversation, self.own, self.peer = conversation, own, peer
        self.sends, self.receives = own.has_edge_to(peer), peer.has_edge_to(own)
        self.transport = peer.transport if own.transport == "auto" else own.transport
        if (self.sends or self.receives) and peer.transport not in ("auto", self.transport):
            raise MismatchError(
                f"rank {own.rank} asks for transport {own.transport}, "
                f"but rank {peer.rank} asks for transport {peer.transport}"
            )
        self.epoch = (own.salt + peer.salt) % (1 << 64) >> 11


def proof(secret: str | None, role: str, dialler: Fields, listener: Fields) -> str:
    if secret is None:
        return ""
    texts = [role]
    for hello in (dialler, listener):
        texts += [str(len(hello)), *(text for pair in sorted(hello.items()) for text in pair)]
    return hmac.new(secret.encode(), b"".join(map(wire.string, texts)), "sha256").hexdigest()


def _proves(answer: Fields, expected: str) -> bool:
    return hmac.compare_digest(answer.get("proof", "?").encode(), expected.encode())


def _unproven(own: Hello, peer: Hello) -> DeclinedError:
    why = f"rank {own.rank} and rank {peer.rank} do not have the same secret"
    return DeclinedError("UNPROVEN", why, peer.rank)


def _check_verdict(fields: Fields) -> None:
    if fields.get("verdict", "WELCOME") != "WELCOME":
        raise DeclinedError(fields["verdict"], fields.get("why", ""))


def _call(own: Hello, target: Card, lost: int) -> dict[str, str]:
    run = {"run": own.run} if own.run else {}
    return own.fields() | {"target": target.nonce, "lost": str(lost)} | run


def _why_stale(own: Hello, heard: Fields) -> str | None:
    if heard.get("target") != own.card.nonce:
        return "another relay listens at its address"
    if own.run and heard.get("run", own.run) != own.run:
        return "it belongs to another run, by its run id (TORCHELASTIC_RUN_ID)"
    return None


async def probe(conversation: Conversation, own: Hello, target: Card) -> Hello:
    """Goes only as far as the HELLO of whoever has the card `target`."""
    await conversation.say(_call(own, target, 0))
    heard = await conversation.hear()
    _check_verdict(heard)
    return Hello.read(heard)


async def dial(
    conversation: Conversation, own: Hello, secret: str | None, target: Card, lost: int
) -> Greeting:
    said = _call(own, target, lost)
    await conversation.say(said)
    heard = await conversation.hear()
    _check_verdict(heard)
    peer = Hello.read(heard)
    await conversation.say({"proof": proof(secret, "dialler", said, heard)})
    reply = await conversation.hear()
    expected = proof(secret, "listener", said, heard)
    if reply.get("verdict") == "UNPROVEN" or not _proves(reply, expected):
        raise _unproven(own, peer)
    greeting = Greeting(conversation, own, peer)
    _check_verdict(reply)
    return greeting


async def answer(
    conversation: Conversation,
    own: Hello,
    secret: str | None,
    admit: Callable[[Greeting, str], None],
) -> Greeting:
    """Acts on nothing until the dialler has proved the secret. `admit` gets the lost epoch too."""
    heard = await conversation.hear()
    if stale := _why_stale(own, heard):
        await conversation.say({"verdict": "STALE", "why": stale})
        raise ProtocolError("it was meant for another relay")
    said = own.fields()
    await conversation.say(said)
    check(heard.get("version") == str(wire.VERSION), "it speaks another version")
    peer = Hello.read(heard)
    if not _proves(await conversation.hear(), proof(secret, "dialler", heard, said)):
        await conversation.say({"proof": "", "verdict": "UNPROVEN"})
        raise _unproven(own, peer)
    proven = {"proof": proof(secret, "listener", heard, said)}
    try:
        greeting = Greeting(conversation, own, peer)
        admit(greeting, heard.get("lost", ""))
    except (DeclinedError, MismatchError) as error:
        verdict = error.verdict if isinstance(error, DeclinedError) else "REFUSED"
        await conversation.say(proven | {"verdict": verdict, "why": str(error)})
        raise
    await conversation.say(proven | {"verdict": "WELCOME"})
    return greeting
