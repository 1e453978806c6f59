"""A worker's side of one push."""

import contextlib
import logging
import threading
from collections.abc import Callable

from tensor_relay.service.client.blocking import BlockingClient
from tensor_relay.service.status import StatusError
from tensor_relay.vllm.spool import Spool

# vLLM prints only what is logged under its own name.
LOG = logging.getLogger("vllm.tensor_relay")
_REPORT_LIMIT = 10.0
# The end of one push may be heard a little after the start of the next.
_TURN_LIMIT = 3.0


class Download:
    """Fetches on a thread of its own while the server goes on, and lasts as long as its pusher."""

    def __init__(
        self,
        address: str,
        push: str,
        server: int,
        turn: threading.Lock,
        is_open: Callable[[], bool],
        make_room: Callable[[], None],
    ) -> None:
        self._client = BlockingClient(address, device="cpu", arrays="numpy", prefetch=2)
        self._address = address
        self._headers = {"push": push, "server": str(server)}
        self._turn = turn
        self._is_open = is_open
        self._make_room = make_room
        self._lock = threading.RLock()
        self._spool: Spool | None = None
        self._kept = False
        self.ended = threading.Event()
        threading.Thread(target=self._run, name="tensor-relay-weights", daemon=True).start()

    def keep(self) -> Spool:
        """The weights, which then outlast the pusher: one worker must not load without another."""
        with self._lock:
            if self._spool is None:
                raise ValueError("the weights of this push are not here")
            self._kept = True
            return self._spool

    def drop(self) -> None:
        with self._lock:
            if self._spool is not None:
                self._spool.close()
            self._spool = None

    def report(self, step: str, problem: str = "") -> None:
        if problem:
            LOG.error("The push from %s has failed: %s", self._address, problem)
        report = {"step": step, "problem": problem[:2000], "open": self._is_open()}
        with contextlib.suppress(StatusError):  # A pusher that hears nothing fails.
            self._client.call("report", report, headers=self._headers, timeout=_REPORT_LIMIT)

    def stop(self) -> None:
        self._client.close()
        self.drop()

    def _run(self) -> None:
        has_turn = self._turn.acquire(timeout=_TURN_LIMIT)
        try:
            if not has_turn:
                raise RuntimeError("another push to this server is under way")
            self._fetch()
        except Exception as error:
            self.report("received", str(error) or repr(error))
        finally:
            with self._lock:
                if not self._kept:
                    self.drop()
            if has_turn:
                self._turn.release()
            self._client.close()
            self.ended.set()

    def _fetch(self) -> None:
        with self._client.stream("weights", headers=self._headers) as replies:
            manifest = next(replies)["manifest"]
            try:
                spool = Spool(manifest)
            except OSError:
                self._make_room()
                spool = Spool(manifest)
            try:
                while not spool.is_complete():
                    spool.append(next(replies)["data"].data)
            except BaseException:
                spool.close()
                raise
            self._spool = spool
            self.report("received")
            # The call stays open until the push is over, so each side sees the other go.
            with contextlib.suppress(StatusError):
                next(replies, None)
