"""A link's slots, for tensors that its peer cannot read where they lie."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from tensor_relay.engine.memory.shm import SharedDirectory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.errors import NativeError

STAGING_SLOTS = 4
RESERVE_BYTES = 32 << 10
_HOST_BYTES = STAGING_SLOTS << 20
_IDLE_PERIOD = 2.0


class Slot(NamedTuple):
    """Room for one staged chunk."""

    slab: Slab
    span: Span
    give_back: Callable[[], object]


class Slots:
    """A slab that is cut into equal slots."""

    def __init__(self, slab: Slab) -> None:
        self.slab = slab
        self.slot_bytes = slab.nbytes // STAGING_SLOTS
        self._free = list(range(0, slab.nbytes, self.slot_bytes))

    def take(self, nbytes: int) -> Slot | None:
        """A slot for all or the start of `nbytes`, or None until one is given back."""
        if not self._free:
            return None
        at = self._free.pop()
        span = self.slab.slice(at, min(nbytes, self.slot_bytes))
        return Slot(self.slab, span, lambda: self._free.append(at))

    def is_unused(self) -> bool:
        return len(self._free) == STAGING_SLOTS


class HostStaging:
    """Slots of 1 MiB while they are used, and a reserve of small ones for when memory is full."""

    def __init__(
        self, shared: SharedDirectory, reserve: Slab, conceal: Callable[[Slab], None]
    ) -> None:
        self._shared = shared
        self._conceal = conceal
        self._reserve = Slots(reserve)
        self._large: Slots | None = None
        self._used = False
        # Runs while there are large slots, and for a while after there was no room for them.
        self._timer: asyncio.TimerHandle | None = None

    def take(self, nbytes: int) -> Slot | None:
        """As that of `Slots`."""
        if self._timer is None and nbytes > self._reserve.slot_bytes:
            self._check_later()
            with contextlib.suppress(NativeError):
                self._large = Slots(self._shared.allocate(_HOST_BYTES))
        slots = self._large or self._reserve
        if not self._shared.has(slots.slab):
            if not slots.is_unused():
                return None
            slots = self._replace(slots)
        self._used = True
        return slots.take(nbytes)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _replace(self, old: Slots) -> Slots:
        """For slots whose file is gone. Without room for new ones, the peer may have mapped it."""
        try:
            new = Slots(self._shared.allocate(old.slab.nbytes))
        except NativeError:
            return old
        self._conceal(old.slab)
        if old is self._large:
            self._large = new
        else:
            self._reserve = new
        return new

    def _check_later(self) -> None:
        self._used = False
        self._timer = asyncio.get_running_loop().call_later(_IDLE_PERIOD, self._free_if_idle)

    def _free_if_idle(self) -> None:
        if self._large is not None:
            if self._used or not self._large.is_unused():
                self._check_later()
                return
            self._conceal(self._large.slab)
        self._large = self._timer = None
