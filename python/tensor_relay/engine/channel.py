"""The contract of a channel, which moves the bytes that two peers have agreed on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Reader
from tensor_relay.errors import ProtocolError


class Chunk(NamedTuple):
    """The next bytes of a put: at most `limit`, from `offset` in its tensor number `part`."""

    transfer: int
    part: int
    offset: int
    limit: int


class Landing(Protocol):
    """The message that a channel receives into."""

    @property
    def dropped(self) -> bool:
        """Whether its bytes are no longer wanted."""

    def fill(
        self, destination: Span, source: Span, let_go: Callable[[], None] | None = None
    ) -> None:
        """Copies some of its bytes, and calls `let_go` when the source is no longer read."""

    def hold(self) -> Callable[[], None]:
        """Says that the channel is writing some of its bytes, until the result is called."""

    def fail(self, problem: str) -> None: ...


class Channel(ABC):
    """The engine keeps demand, order and cancellation. The defaults suit one that maps nothing."""

    name: str
    # Whether the memory that a peer can grant over it is on a GPU. None if it has no grants.
    writes_to_gpu: bool | None = None

    def expose(self, source: Span) -> Slab | None:
        """The slab in which the peer can now read `source` where it lies, if there is one."""
        return None

    @abstractmethod
    def send(
        self, chunk: Chunk, source: Span, slab: Slab | None, let_go: Callable[[], None]
    ) -> int:
        """Starts a chunk, and returns its size: 0 if there is no room.

        `slab` is what `expose` gave. If it `is_being_read`, a later frame calls `let_go`.
        """

    def is_being_read(self) -> bool:
        """Whether the peer has yet to read the chunk that `send` has just started."""
        return False

    @abstractmethod
    def receive(self, landing: Landing, destination: Span, frame: Reader) -> None:
        """Takes a chunk, given the rest of its frame."""

    def pull(self, landing: Landing, destination: Span, slab: int, offset: int) -> None:
        """Takes a tensor from the location that is attached to its offer."""
        raise ProtocolError("this link cannot take a location")

    def granted(self, slab: int, offset: int, nbytes: int) -> Span:
        """Memory that the peer has granted, as this side's GPU addresses it."""
        raise ProtocolError("this link has no grants")

    def on_frame(self, kind: int, frame: Reader) -> None:
        raise ProtocolError("a frame does not belong to this transport")

    def conceal(self, slab: Slab) -> None:  # noqa: B027
        """Asks the peer to unmap a slab that is to be freed."""

    def stop(self) -> None:  # noqa: B027
        """Ends what it holds of any message, because the link is down."""

    def let_go(self) -> None:  # noqa: B027
        """Lets go of the peer's memory. No copy may be running."""

    def on_peer_let_go(self) -> None:  # noqa: B027
        """Drops what the peer could read."""


# Makes a channel on a link's connection, under its number there.
Opener = Callable[[Connection, int], Channel]
