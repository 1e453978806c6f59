"""HTTP to one server."""

import asyncio
import contextlib
import http.client
import json
import re
import socket
from typing import Any
from urllib.parse import urlsplit

_CONNECT_LIMIT = 10.0
_MAX_REPLY_BYTES = 1 << 20


class RequestError(Exception):
    """Its text starts with the server's URL."""


class Endpoint:
    """Each request has its own connection, since a POST cannot be repeated on a stale one."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self.url = url.rstrip("/")
        self._parts = parts = urlsplit(self.url)
        extras = parts.query or parts.fragment or "@" in parts.netloc
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or extras:
            raise ValueError("a server's URL is http://HOST:PORT, with no user or query")
        if api_key and not re.fullmatch("[!-~]+", api_key):
            raise ValueError("an API key is printable ASCII, without spaces")
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._timeout = timeout

    def facing_host(self) -> str:
        """This host's address on the way to the server. Connecting UDP sends nothing."""
        found = socket.getaddrinfo(self._parts.hostname, 9, type=socket.SOCK_DGRAM)
        family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])

    async def request(self, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401
        secure = self._parts.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = kind(self._parts.netloc, timeout=min(self._timeout, _CONNECT_LIMIT))
        try:
            await asyncio.to_thread(connection.connect)
            return await asyncio.to_thread(self._exchange, connection, method, path, body)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RequestError(f"{self.url}: {method} {path}: {error}") from error
        finally:
            # After a cancel, this ends the thread's wait.
            with contextlib.suppress(OSError, AttributeError):
                connection.sock.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _exchange(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: object
    ) -> object:
        connection.sock.settimeout(self._timeout)
        data = json.dumps(body or {}) if method == "POST" else None
        connection.request(method, self._parts.path + path, data, self._headers)
        with connection.getresponse() as reply:
            text = reply.read(_MAX_REPLY_BYTES).decode(errors="replace")
        if reply.status == 404:
            raise ValueError("HTTP 404: is it vLLM, with VLLM_SERVER_DEV_MODE=1?")
        if reply.status // 100 != 2:
            raise ValueError(f"HTTP {reply.status}: {' '.join(text.split())[:400]}")
        return json.loads(text)
