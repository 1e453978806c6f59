"""The settings of a relay."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from tensor_relay.channel import TRANSPORTS

_ADDRESS = re.compile(r"tcp://(?:\[([^\]]+)]|([^:/\s]+)):([0-9]{1,5})/?")
_HOST_AND_PORT = re.compile(r"(?:\[([^\]\s]+)]|([^:/\[\s]+))(?::([0-9]{1,5}))?")
_BARE_IPV6 = re.compile(r"(?:[0-9A-Fa-f]*:){2,8}[0-9A-Fa-f.]*(?:%\S+)?")


def _variable(name: str, setting: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise ValueError(f"pass {setting}, or set {name} in the environment")
    return value


def _number(name: str, setting: str) -> int:
    value = _variable(name, setting)
    if not value.isdecimal():
        raise ValueError(f"{name} must be a number, not {value!r}")
    return int(value)


def _run_id() -> str:
    run = os.environ.get("TORCHELASTIC_RUN_ID", "")
    # The default of --rdzv-id, which every run with a static rendezvous would share.
    return "" if run == "none" else run


class Options(TypedDict, total=False):
    """The keywords of `connect`, which are the fields of `Settings`."""

    rank: int
    world_size: int
    name: str
    engine_id: str
    host_store: bool | None
    listen_on: str | None
    secret: str | None
    trusted_network: bool
    run_id: str
    send_to: Collection[int] | None
    receive_from: Collection[int] | None
    wait_for: Collection[int] | None
    transport: str
    device: str | None
    arrays: Literal["torch", "numpy"] | None
    shared_memory_directory: str
    prefetch: int
    max_message_bytes: int
    timeout: float
    close_timeout: float
    peer_timeout: float
    spin: float


@dataclass(frozen=True)
class Settings:
    """Times are in seconds. Fields that are not listed here are as in docs/settings.md.

    - `transport` (`auto`): `cuda-ipc`, `shm`, `tcp` or `ucx`. A named one never falls back.
    - `device` (GPU `LOCAL_RANK` (or the rank) modulo the GPU count, else `cpu`): where `empty`
      allocates and a peer's GPU tensors land. Host tensors land on the host.
    - `arrays` (`torch` if it is installed, else `numpy`): what `receive` and `empty` give.
      `numpy` uses no GPU, and refuses dtypes such as bfloat16.
    - `prefetch` (4): messages that a stream holds before they are taken.
    - `spin` (300 µs): how long a put polls for its answer before it yields, if it is the link's
      only one and at most one named stream is open. Puts in a row yield every 2 ms.
    """

    rendezvous: str = "env://"
    rank: int = field(default_factory=lambda: _number("RANK", "rank"))
    world_size: int = field(default_factory=lambda: _number("WORLD_SIZE", "world_size"))
    name: str = "default"
    engine_id: str = ""
    host_store: bool | None = None
    listen_on: str | None = None
    secret: str | None = field(
        default_factory=lambda: os.environ.get("TENSOR_RELAY_SECRET") or None, repr=False
    )
    send_to: Collection[int] | None = None
    receive_from: Collection[int] | None = None
    wait_for: Collection[int] | None = None
    transport: str = "auto"
    device: str | None = None
    arrays: Literal["torch", "numpy"] | None = None
    shared_memory_directory: str = "/dev/shm"
    prefetch: int = 4
    max_message_bytes: int = 64 << 30
    timeout: float = 30.0
    close_timeout: float = 5.0
    peer_timeout: float = 15.0
    spin: float = 300e-6
    trusted_network: bool = field(
        default_factory=lambda: os.environ.get("TENSOR_RELAY_TRUSTED_NETWORK") == "1"
    )
    run_id: str = field(default_factory=_run_id)

    def __post_init__(self) -> None:
        ranks = [*(self.send_to or ()), *(self.receive_from or ()), *(self.wait_for or ())]
        rules = {
            "world_size must be from 2 to 1024": 2 <= self.world_size <= 1024,
            "rank must be from 0 to world_size - 1": 0 <= self.rank < self.world_size,
            "send_to, receive_from and wait_for take other ranks of the world": all(
                0 <= rank < self.world_size and rank != self.rank for rank in ranks
            ),
            f"transport must be one of {', '.join(TRANSPORTS)}": self.transport in TRANSPORTS,
            "device must be cpu or cuda:N": self.device is None
            or re.fullmatch(r"cpu|cuda(:[0-9]+)?", str(self.device)) is not None,
            "arrays must be torch or numpy": self.arrays in (None, "torch", "numpy"),
            "secret must not be empty": self.secret != "",
            "trusted_network must be True or False": isinstance(self.trusted_network, bool),
            "run_id must have at most 256 characters": len(self.run_id) <= 256,
            "prefetch must be at least 1": self.prefetch >= 1,
            "max_message_bytes must be at least 1 MiB": self.max_message_bytes >= 1 << 20,
            "timeout and peer_timeout must be positive": min(self.timeout, self.peer_timeout) > 0,
            "close_timeout and spin must not be negative": min(self.close_timeout, self.spin) >= 0,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        self.store_address()
        self.listen_address()

    def listen_address(self) -> tuple[str, int] | None:
        if not self.listen_on:
            return None
        if _BARE_IPV6.fullmatch(self.listen_on):
            return self.listen_on, 0
        match = _HOST_AND_PORT.fullmatch(self.listen_on)
        if match is None or int(match[3] or 0) > 65535:
            raise ValueError(
                f"listen_on takes HOST, HOST:PORT or [IPV6]:PORT, not {self.listen_on!r}"
            )
        return match[1] or match[2], int(match[3] or 0)

    def store_address(self) -> tuple[str, int]:
        if self.rendezvous == "env://":
            return _variable("MASTER_ADDR", "rendezvous"), _number("MASTER_PORT", "rendezvous")
        match = _ADDRESS.fullmatch(self.rendezvous)
        if match is None or not 1 <= int(match[3]) <= 65535:
            raise ValueError(
                f"{self.rendezvous!r} is not a rendezvous address: use tcp://HOST:PORT or env://"
            )
        return match[1] or match[2], int(match[3])

    def hosts_store(self) -> bool:
        if self.host_store is not None:
            return self.host_store
        agent_has_one = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and (
            os.environ.get("MASTER_PORT") == str(self.store_address()[1])
        )
        return self.rank == 0 and not agent_has_one

    def topology(self) -> tuple[frozenset[int] | None, frozenset[int] | None]:
        """Whom it sends to and receives from. Once either is set, it has exactly those edges."""
        if self.send_to is None and self.receive_from is None:
            return None, None
        return frozenset(self.send_to or ()), frozenset(self.receive_from or ())
