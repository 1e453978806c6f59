"""What a rank says of itself in its HELLO: where it listens, and whom it has edges with."""

import ipaddress
from dataclasses import dataclass
from typing import NamedTuple

from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.errors import MismatchError, ProtocolError, check

# Up to here a connection for each pair costs less than waiting to see each card.
_SMALL_WORLD = 16
_PEERS = "peers="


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


class Listing(NamedTuple):
    """What a rank keeps in the store. Two that leave each other out agree without a connection."""

    card: Card
    # The world's size and then the only ranks that it has edges with, or nothing.
    peers: tuple[int, ...] = ()

    @staticmethod
    def parse(text: str) -> "Listing":
        words = [word for word in text.split(" ") if word.startswith(_PEERS)]
        try:
            numbers = [int(n) for word in words for n in word.removeprefix(_PEERS).split(",")]
        except ValueError:
            raise ProtocolError("its peers are malformed") from None
        return Listing(Card.parse(text), tuple(numbers))

    def __str__(self) -> str:
        return str(self.card) + (f" {_PEERS}{','.join(map(str, self.peers))}" if self.peers else "")

    def leaves_out(self, rank: int, world: int) -> bool:
        return self.peers[:1] == (world,) and rank not in self.peers[1:]


@dataclass(frozen=True)
class Claim:
    rank: int
    world: int
    card: Card
    send_to: frozenset[int] | None
    receive_from: frozenset[int] | None

    @staticmethod
    def read(fields: Fields) -> "Claim":
        def ranks(text: str) -> frozenset[int] | None:
            return None if text == "*" else frozenset(int(rank) for rank in text.split(",") if rank)

        try:
            rank, world, card = int(fields["rank"]), int(fields["world"]), fields["card"]
            edges = ranks(fields["sendTo"]), ranks(fields["receiveFrom"])
        except (KeyError, ValueError):
            raise ProtocolError("its HELLO is malformed") from None
        return Claim(rank, world, Card.parse(card), *edges)

    def fields(self) -> dict[str, str]:
        def text(ranks: frozenset[int] | None) -> str:
            return "*" if ranks is None else ",".join(map(str, sorted(ranks)))

        return {
            "rank": str(self.rank),
            "world": str(self.world),
            "card": str(self.card),
            "sendTo": text(self.send_to),
            "receiveFrom": text(self.receive_from),
        }

    def listing(self) -> Listing:
        if self.world <= _SMALL_WORLD or self.send_to is None or self.receive_from is None:
            return Listing(self.card)
        peers = sorted((self.send_to | self.receive_from) - {self.rank})
        return Listing(self.card, (self.world, *peers) if len(peers) < self.world - 1 else ())

    def has_edge_to(self, other: "Claim") -> bool:
        sends = self.send_to is None or other.rank in self.send_to
        receives = other.receive_from is None or self.rank in other.receive_from
        if self.send_to is not None and other.receive_from is not None and sends != receives:
            raise MismatchError(
                f"the topologies disagree: rank {self.rank} "
                f"{'sends' if sends else 'does not send'} to rank {other.rank}, which "
                f"{'receives' if receives else 'does not receive'} from it"
            )
        return sends and receives
