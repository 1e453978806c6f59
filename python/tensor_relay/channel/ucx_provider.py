"""The trial of `ucx`. What a failed one made is freed as its references go."""

import asyncio
import ipaddress
import re
import time
from functools import partial
from pathlib import Path

import numpy as np

from tensor_relay.channel.ucp import Endpoint
from tensor_relay.channel.ucx import UcxChannel
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.engine.handshake.trial import Provider, Trial
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Span
from tensor_relay.engine.peer import Role
from tensor_relay.engine.tls import TlsConversation
from tensor_relay.errors import NativeError, ProtocolError

_PROBE_LIMIT = 10.0
_PROBE_PAUSE = 0.001
_RDMA = re.compile(r"(rc|dc|ud)_(verbs|mlx5)|srd")


def _refuse_if(condition: bool, why: str) -> Fields:
    if condition:
        raise NativeError(why)
    return {}


class UcxProvider(Provider):
    name = "ucx"
    is_extension = True

    def __init__(self, memory: Memory, peer_timeout: float, for_services: bool = False) -> None:
        super().__init__(memory)
        self._peer_timeout = peer_timeout
        self.only_by_name = self._for_services = for_services

    async def attempt(self, trial: Trial) -> Opener:
        named = self.name in (trial.greeting.own.transport, trial.greeting.peer.transport)
        made: list[Endpoint] = []

        def describe() -> Fields:
            made.append(self._new_endpoint(trial, named))
            return {"address": made[0].address().hex(), "gpu": "false"}

        def connect() -> Fields:
            try:
                made[0].connect(bytes.fromhex(peer["address"]))
            except (KeyError, ValueError):
                raise ProtocolError("its address is malformed") from None
            return {}

        def check_path() -> Fields:
            lanes = made[0].lanes()
            used = {transport for transport, _ in lanes}
            is_rdma = any(map(_RDMA.fullmatch, used)) and "tcp" not in used
            path = ", ".join(dict.fromkeys(map(" on ".join, lanes)))
            return _refuse_if(not named and not is_rdma, f"its path is not RDMA, but {path}")

        try:
            peer = await trial.step(describe)
            await trial.step(connect)
            await _probe(made[0], trial)
            await trial.step(check_path)
        except BaseException:
            for endpoint in made:
                endpoint.close()
            raise
        return partial(UcxChannel, made[0], self.memory, self._peer_timeout)

    def _new_endpoint(self, trial: Trial, named: bool) -> Endpoint:
        conversation = trial.greeting.conversation
        _refuse_if(isinstance(conversation, TlsConversation), "its bytes would bypass TLS")
        serves = self._for_services and trial.peer.role is Role.FOLLOWER
        _refuse_if(
            serves and trial.greeting.own.transport != self.name,
            "a server has to ask for it by name",
        )
        own_address = conversation.socket.getsockname()[0].removeprefix("::ffff:")
        on_loopback = ipaddress.ip_address(own_address).is_loopback
        if not named:
            _refuse_if(on_loopback, "the two sides are on one host")
            _refuse_if(not any(Path("/sys/class/infiniband").glob("*")), "there is no RDMA device")
        return Endpoint(not named, on_loopback)


async def _probe(endpoint: Endpoint, trial: Trial) -> None:
    """Sends the epoch each way, and polls until both sides have the result."""
    out, back = np.array([trial.peer.epoch], "<i8"), np.zeros(1, "<i8")
    done: list[None] = []
    problem: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def settle(text: str) -> None:
        if not problem.done():
            problem.set_result(text)

    async def poll() -> None:
        deadline = time.monotonic() + _PROBE_LIMIT
        try:
            endpoint.receive(0, Span.of(back), lambda: done.append(None))
            endpoint.send(0, Span.of(out), 0, lambda: done.append(None))
            while True:
                await asyncio.sleep(0 if endpoint.poll() else _PROBE_PAUSE)
                if len(done) == 2:
                    settle("" if back[0] == out[0] else "wrong bytes came")
                elif time.monotonic() > deadline:
                    settle(f"nothing came through in {_PROBE_LIMIT:g} s")
        except NativeError as error:
            settle(str(error))

    polling = asyncio.create_task(poll())
    try:
        text = await problem
        await trial.step(lambda: _refuse_if(bool(text), text))
    finally:
        polling.cancel()
