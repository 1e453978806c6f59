"""Trying a channel with a peer, step by step."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.handshake.authenticate import Greeting
from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.peer import Peer, Role
from tensor_relay.engine.pipes import FULL_LANE, SMALL_LANE, Lane
from tensor_relay.errors import NativeError


class UnavailableError(Exception):
    """A step did not work on one side or both. Both sides get the same one."""


class Trial:
    """The steps that both sides take together, and the lanes that they have come to share."""

    wants_lanes = True

    def __init__(self, greeting: Greeting, memory: Memory, own_label: str, peer: Peer) -> None:
        self.lanes: tuple[Lane, Lane] | None = None
        self.greeting = greeting
        self._memory = memory
        self._own_label = own_label
        self.peer = peer

    async def step(self, own_part: Callable[[], Fields]) -> Fields:
        """Tells the peer how this side's part went, and returns what the peer's gave."""
        try:
            own = own_part()
        except NativeError as error:
            own = {"problem": wire.printable(str(error))}
        # The peer may free what this part has unmapped.
        await frees.finished()
        await self.greeting.conversation.say(own)
        theirs = await self.greeting.conversation.hear()
        said = [(self._own_label, own), (self.peer.label, theirs)]
        for label, fields in reversed(said) if self.peer.role is Role.LEADER else said:
            if "problem" in fields:
                raise UnavailableError(f"on {label}, {wire.printable(fields['problem'])}")
        return theirs

    async def share_lanes(self) -> None:
        lanes: list[Lane] = []
        size = SMALL_LANE if "small-lanes" in self.greeting.features else FULL_LANE

        def make() -> Fields:
            slab = self._memory.shared().allocate(size.nbytes)
            lanes.append(Lane(slab, size))
            lanes[0].salt = self.greeting.own.salt
            return {"lane": slab.handle.decode()}

        def map_theirs() -> Fields:
            handle = peer.get("lane", "").encode()
            lanes.append(Lane(self._memory.shared().open(handle, size.nbytes), size))
            if lanes[1].salt != self.greeting.peer.salt:
                raise NativeError("the peer's shared memory holds something else")
            return {}

        peer = await self.step(make)
        await self.step(map_theirs)
        self.lanes = lanes[0], lanes[1]


class Provider(ABC):
    """Makes one kind of channel."""

    name: str
    # Whether `auto` takes it for sources on the GPU, or else for those on the host.
    for_gpu = False
    # Whether both sides must list it in their HELLO.
    is_extension = False
    only_by_name = False

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def check(self) -> None:  # noqa: B027
        """Raises a `NativeError` that says why, if it cannot work here with any peer."""

    @abstractmethod
    async def attempt(self, trial: Trial) -> Opener:
        """Takes the same steps as the peer's provider of this name."""
