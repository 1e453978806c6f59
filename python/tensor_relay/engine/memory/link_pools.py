"""Pools that belong to one link, for peers that must not see each other's tensors."""

import asyncio
from collections.abc import Callable

from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.pool import Pool
from tensor_relay.engine.memory.span import Slab
from tensor_relay.errors import NativeError

_SHRINK_PERIOD = 1.5


class LinkPools:
    """They hold nothing before their first use, or a few seconds after their last."""

    def __init__(
        self, memory: Memory, conceal: Callable[[Slab], None], maps_host: Callable[[], bool]
    ) -> None:
        """`maps_host` says whether the peer can map host memory, which is otherwise not shared."""
        self.host = memory.new_host_pool(conceal, maps_host)
        self._gpu = Pool(memory.gpu.allocate_zeroed, conceal) if memory.gpu else None
        self._all = [self.host, self._gpu] if self._gpu else [self.host]
        self._loop = asyncio.get_running_loop()
        self._shrinker = self._loop.call_later(_SHRINK_PERIOD, self._shrink)

    def require_gpu(self) -> Pool:
        if self._gpu is None:
            raise NativeError("there is no GPU")
        return self._gpu

    def slab_bytes(self) -> int:
        return sum(pool.slab_bytes() for pool in self._all)

    def close(self) -> None:
        self._shrinker.cancel()
        for pool in self._all:
            pool.close()

    def _shrink(self) -> None:
        self._shrinker = self._loop.call_later(_SHRINK_PERIOD, self._shrink)
        for pool in self._all:
            pool.shrink(keep=0)
