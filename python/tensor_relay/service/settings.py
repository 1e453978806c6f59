"""The settings of servers and clients."""

import os
import re
import socket
import ssl
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from tensor_relay.channel import TRANSPORTS

_ADDRESS = re.compile(r"(?:\[([^\]\s]+)]|([^:/\[\]\s,]+)):([0-9]{1,5})")


def parse_address(text: str, lowest_port: int = 1) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip()) if isinstance(text, str) else None
    if match is None or not lowest_port <= int(match[3]) <= 65535:
        raise ValueError(f"an address is HOST:PORT or [IPV6]:PORT, not {text!r}")
    host = match[1] or match[2]
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError(f"{host!r} is not the name of a host") from None
    return host, int(match[3])


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Options(TypedDict, total=False):
    """The keywords that servers and clients share, which are the fields of `Settings`."""

    id: str
    secret: str | None
    tls: ssl.SSLContext | None
    transport: str
    device: str | None
    arrays: Literal["torch", "numpy"] | None
    opaque_dtypes: bool
    shared_memory_directory: str
    prefetch: int
    max_message_bytes: int
    connect_timeout: float
    peer_timeout: float


@dataclass(frozen=True)
class Settings:
    """Times are in seconds. Fields that are not listed here are as for a relay.

    - `id`: what the other side sees.
    - `tls`: for TLS 1.3. A client's checks the host as it was given, and a server's can require
      client certificates.
    - `device`: where GPU tensors land. By default GPU `LOCAL_RANK`, or 0, else `cpu`.
    - `max_message_bytes`: the largest message that this side accepts. A larger one is
      `RESOURCE_EXHAUSTED`.
    - `prefetch`: messages that a call holds before they are taken.
    - `connect_timeout`: for a lookup, and for a dial with its handshake.
    - `opaque_dtypes`: a dtype that `arrays` lacks arrives as an `OpaqueTensor`, which can be
      sent on, and is not refused.
    """

    id: str = field(default_factory=lambda: f"{socket.gethostname()}-{os.getpid()}")
    secret: str | None = field(
        default_factory=lambda: os.environ.get("TENSOR_RELAY_SECRET") or None, repr=False
    )
    tls: ssl.SSLContext | None = None
    transport: str = "auto"
    device: str | None = None
    arrays: Literal["torch", "numpy"] | None = None
    opaque_dtypes: bool = False
    shared_memory_directory: str = "/dev/shm"
    prefetch: int = 8
    max_message_bytes: int = 4 << 30
    connect_timeout: float = 10.0
    peer_timeout: float = 15.0

    def __post_init__(self) -> None:
        rules = {
            "id must be from 1 to 256 printable characters": 0 < len(self.id) <= 256
            and self.id.isprintable(),
            "secret must not be empty": self.secret != "",
            "tls must be an ssl.SSLContext": isinstance(self.tls, ssl.SSLContext | None),
            f"transport must be one of {', '.join(TRANSPORTS)}": self.transport in TRANSPORTS,
            "device must be cpu or cuda:N": self.device is None
            or re.fullmatch(r"cpu|cuda(:[0-9]+)?", str(self.device)) is not None,
            "arrays must be torch or numpy": self.arrays in (None, "torch", "numpy"),
            "prefetch must be at least 1": self.prefetch >= 1,
            "max_message_bytes must be at least 1 MiB": self.max_message_bytes >= 1 << 20,
            "connect_timeout must be positive": self.connect_timeout > 0,
            "peer_timeout must be positive": self.peer_timeout > 0,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
