"""The other side of a link."""

from dataclasses import dataclass
from enum import Enum


class Role(Enum):
    """Breaks ties: the leader numbers its streams evenly, and its number for a name stands."""

    LEADER = 0
    FOLLOWER = 1


@dataclass(frozen=True)
class Peer:
    # What the application addresses it by.
    id: int
    # What it calls itself.
    name: str
    # What messages call it.
    label: str
    # Tells this link from others to the same peer. Both sides have the same.
    epoch: int
    # The peer's own. This side has the other.
    role: Role
    # What both sides listed, and so may use beyond protocol 1.
    features: frozenset[str]
