"""The second step of the handshake, and the only one that knows ranks."""

from tensor_relay.engine.handshake.authenticate import Greeting
from tensor_relay.engine.peer import Peer, Role
from tensor_relay.errors import MismatchError
from tensor_relay.ranks.topology import Claim


def label(rank: int, name: str) -> str:
    return f"rank {rank}" + ("" if name == f"rank-{rank}" else f" ({name})")


class Admission:
    """A rank that has proved the secret, and whose settings go with this rank's."""

    def __init__(self, greeting: Greeting) -> None:
        own, peer = Claim.read(greeting.own.fields), Claim.read(greeting.peer.fields)
        if own.world != peer.world:
            raise MismatchError(
                f"rank {own.rank} has world size {own.world}, "
                f"but rank {peer.rank} has world size {peer.world}"
            )
        self.greeting, self.card = greeting, peer.card
        self.sends, self.receives = own.has_edge_to(peer), peer.has_edge_to(own)
        ours, theirs = greeting.own.transport, greeting.peer.transport
        self.transport = theirs if ours == "auto" else ours
        if (self.sends or self.receives) and theirs not in ("auto", self.transport):
            raise MismatchError(
                f"rank {own.rank} asks for transport {ours}, "
                f"but rank {peer.rank} asks for transport {theirs}"
            )
        name, role = greeting.peer.name, Role.LEADER if peer.rank < own.rank else Role.FOLLOWER
        self.peer = Peer(
            peer.rank, name, label(peer.rank, name), greeting.epoch, role, greeting.features
        )
