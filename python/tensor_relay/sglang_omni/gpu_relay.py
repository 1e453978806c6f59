"""What stands in for sglang-omni's `cuda_ipc` relay."""

from importlib import import_module
from typing import Any

from tensor_relay.sglang_omni.relay import OmniRelay

_PAGED = ("register_kv_pool", "prepare_kv_destination", "put_kv_pages", "get_kv_pages")


class OmniGpuRelay(OmniRelay):
    """Carries puts and gets, and leaves paged KV transfers to the relay that it has replaced.

    Those are not part of the relay interface, but sglang-omni asks the same object for them.
    """

    def __init__(
        self,
        engine_id: str,
        device: str = "cuda",
        slot_size_mb: int | None = None,
        credits: int | None = None,
        pool_size_mb: int | None = None,
    ) -> None:
        budget_mb = pool_size_mb or (slot_size_mb or 512) * (credits or 2)
        super().__init__(engine_id, slot_size_mb=budget_mb, credits=1, device=device)
        # It allocates its pool at its first put, which never comes.
        self._paged = import_module("sglang_omni.relay.cuda_ipc").CudaIpcRelay(engine_id, device)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name not in _PAGED:
            raise AttributeError(name)
        return getattr(self._paged, name)

    def close(self) -> None:
        super().close()
        self._paged.close()
