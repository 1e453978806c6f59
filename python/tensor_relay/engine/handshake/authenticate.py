"""The first four frames on a connection: a HELLO each way, and a proof of the secret each way."""

import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tensor_relay.engine import wire
from tensor_relay.engine.handshake.conversation import Conversation, Fields
from tensor_relay.errors import MismatchError, ProtocolError, check

# What this side can do beyond protocol 1.
FEATURES = frozenset({"channel:ucx", "grants", "small-lanes"})

_Admitted = TypeVar("_Admitted")


@dataclass(frozen=True)
class Hello:
    name: str
    transport: str
    salt: int
    features: frozenset[str]
    # All that was said, with the claims that whoever admits reads.
    fields: Fields

    @staticmethod
    def new(name: str, transport: str, claims: Fields) -> "Hello":
        salt = secrets.randbits(64) - (1 << 63)
        fields = {
            "version": str(wire.VERSION),
            "engine": name,
            "transport": transport,
            "features": ",".join(sorted(FEATURES)),
            # Never the same twice, so two relays of one process meet as any others do.
            "process": secrets.token_hex(16),
            "salt": str(salt),
            "challenge": secrets.token_hex(16),
        }
        return Hello(name, transport, salt, FEATURES, {**fields, **claims})

    @staticmethod
    def read(fields: Fields) -> "Hello":
        try:
            name = wire.printable(fields.get("engine", "the peer"))
            if int(fields["version"]) != wire.VERSION:
                raise MismatchError(
                    f"this side speaks protocol version {wire.VERSION}, "
                    f"but {name} speaks version {int(fields['version'])}"
                )
            transport, salt = wire.printable(fields["transport"]), int(fields["salt"])
        except (KeyError, ValueError):
            raise ProtocolError("its HELLO is malformed") from None
        features = frozenset(fields.get("features", "").split(",")) - {""}
        return Hello(name, transport, salt, features, fields)


class Greeting(NamedTuple):
    """A connection whose other side has proved the secret."""

    conversation: Conversation
    own: Hello
    peer: Hello

    @property
    def epoch(self) -> int:
        return (self.own.salt + self.peer.salt) % (1 << 64) >> 11

    @property
    def features(self) -> frozenset[str]:
        return self.own.features & self.peer.features


class DeclinedError(Exception):
    """A dial that the listener did not welcome."""

    def __init__(self, verdict: str, why: str) -> None:
        super().__init__(wire.printable(why))
        self.verdict = verdict


class UnprovenError(DeclinedError):
    """The two sides have different secrets, so nothing in `peer` can be trusted."""

    def __init__(self, peer: Hello) -> None:
        super().__init__("UNPROVEN", f"{peer.name} does not have the same secret")
        self.peer = peer


def proof(secret: str | None, role: str, dialler: Fields, listener: Fields) -> str:
    if secret is None:
        return ""
    texts = [role]
    for hello in (dialler, listener):
        texts += [str(len(hello)), *(text for pair in sorted(hello.items()) for text in pair)]
    return hmac.new(secret.encode(), b"".join(map(wire.string, texts)), "sha256").hexdigest()


def _proves(answer: Fields, expected: str) -> bool:
    return hmac.compare_digest(answer.get("proof", "?").encode(), expected.encode())


def _check_verdict(fields: Fields) -> None:
    if fields.get("verdict", "WELCOME") != "WELCOME":
        raise DeclinedError(fields["verdict"], fields.get("why", ""))


async def probe(conversation: Conversation, own: Hello) -> Hello:
    """Goes only as far as the listener's HELLO."""
    await conversation.say(own.fields)
    heard = await conversation.hear()
    _check_verdict(heard)
    return Hello.read(heard)


async def dial(
    conversation: Conversation,
    own: Hello,
    secret: str | None,
    admit: Callable[[Greeting], _Admitted],
) -> _Admitted:
    peer = await probe(conversation, own)
    await conversation.say({"proof": proof(secret, "dialler", own.fields, peer.fields)})
    reply = await conversation.hear()
    expected = proof(secret, "listener", own.fields, peer.fields)
    if reply.get("verdict") == "UNPROVEN" or not _proves(reply, expected):
        raise UnprovenError(peer)
    admitted = admit(Greeting(conversation, own, peer))
    _check_verdict(reply)
    return admitted


async def answer(
    conversation: Conversation,
    own: Hello,
    secret: str | None,
    why_stale: Callable[[Fields], str | None],
    admit: Callable[[Greeting], _Admitted],
) -> _Admitted:
    """Calls `admit` only once the dialler has proved the secret, and tells it the verdict."""
    heard = await conversation.hear()
    if stale := why_stale(heard):
        await conversation.say({"verdict": "STALE", "why": stale})
        raise ProtocolError("it was meant for another relay")
    await conversation.say(own.fields)
    check(heard.get("version") == str(wire.VERSION), "it speaks another version")
    peer = Hello.read(heard)
    if not _proves(await conversation.hear(), proof(secret, "dialler", heard, own.fields)):
        await conversation.say({"proof": "", "verdict": "UNPROVEN"})
        raise UnprovenError(peer)
    proven = {"proof": proof(secret, "listener", heard, own.fields)}
    try:
        admitted = admit(Greeting(conversation, own, peer))
    except (DeclinedError, MismatchError) as error:
        verdict = error.verdict if isinstance(error, DeclinedError) else "REFUSED"
        await conversation.say(proven | {"verdict": verdict, "why": str(error)})
        raise
    await conversation.say(proven | {"verdict": "WELCOME"})
    return admitted
