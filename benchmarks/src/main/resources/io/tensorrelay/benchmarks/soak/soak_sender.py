"""Carries out one order of the coordinator, as a Java rank's Sender does."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from soak_lines import (
    ANY,
    CANCELLED,
    COMPLETED,
    CONFIRMED,
    CUT,
    FAILED,
    HUNG,
    TIMED_OUT,
    Operation,
    counts,
    say,
)

from tensor_relay import Message, PeerLostError, Relay, RelayError, RelayTimeoutError, Stream
from tensor_relay.message import AnyArray

_POISON = 0xEE
_TRIES = 3


@dataclass
class _Shot:
    operation: Operation
    peer: int
    source: AnyArray
    outcome: str = HUNG

    def message(self) -> Message:
        return Message.of({self.operation.label: self.source})

    def overwrite(self) -> None:
        self.source[:] = _POISON
        counts["PYTHON_OVERWRITES"] += 1

    async def follow(self, put: Callable[[], Awaitable[object]], cancelled: bool) -> bool:
        """Takes the outcome of a put, and returns whether it failed and is safe to retry."""
        try:
            await put()
        except RelayError as error:
            if cancelled and not isinstance(error, PeerLostError):
                letter = CANCELLED
            else:
                letter = TIMED_OUT if isinstance(error, RelayTimeoutError) else FAILED
            self.outcome = letter if error.may_have_arrived else chr(ord(letter) + 1)
            return error.safe_to_retry
        self.outcome = COMPLETED if self.operation.fate == "DROP" else CONFIRMED
        return False


class _ProducerError(Exception):
    pass


class Sender:
    """`arena` is where the sources lie, and `words` are the order's."""

    def __init__(self, relay: Relay, arena: AnyArray, words: Sequence[str], seed: int) -> None:
        self._relay = relay
        self.drill, self.first_id = words[0], int(words[1])
        self._random = random.Random(seed ^ self.first_id)
        self._on_gpu = str(relay.device) != "cpu"
        peers = [int(peer) for peer in words[3].split(",")]
        if self.drill != "MIXED":
            peers = [self._random.choice(peers)]
        self._shots: list[_Shot] = []
        used = 0
        for operation in map(Operation.parse, words[4:]):
            source = arena[used : used + operation.nbytes]
            self._shots.append(_Shot(operation, self._random.choice(peers), source))
            used += operation.nbytes
        contents = np.concatenate([shot.operation.contents() for shot in self._shots])
        arena[:used] = arena.new_tensor(contents) if self._on_gpu else contents

    async def run(self, patience: float) -> str:
        """Returns the outcome and the receiver of each operation."""
        counts["PYTHON_PUTS"] += len(self._shots)
        try:
            async with asyncio.timeout(patience):
                if self.drill == "MIXED":
                    await self._mix()
                elif self.drill == "SAFE_RETRY":
                    await self._retry_all()
                elif self.drill.startswith("SEND_"):
                    await self._send()
                else:
                    await self._revoke()
        except RelayError:
            # The stream could not be opened, or its send has failed.
            self._settle(FAILED)
        except TimeoutError:
            say("HUNG", f"the drill that starts with operation {self.first_id}")
        return "".join(f"{shot.outcome}{shot.peer}" for shot in self._shots)

    async def _mix(self) -> None:
        streams: dict[int, Stream] = {}

        def put(shot: _Shot) -> Awaitable[object]:
            timeout = self._short_time() if shot.operation.fate == "EXPIRE" else None
            if shot.operation.id % 2 == 0:
                return self._relay.put(shot.message(), shot.peer, timeout=timeout)
            if shot.peer not in streams:
                streams[shot.peer] = self._open(shot.peer, ANY)
            return streams[shot.peer].put(shot.message(), timeout=timeout)

        async def fly(shot: _Shot) -> None:
            fate = shot.operation.fate
            try:
                async with asyncio.timeout(self._short_time() if fate == "CANCEL" else None):
                    await shot.follow(partial(put, shot), cancelled=fate == "DROP")
            except TimeoutError:
                shot.outcome = CANCELLED
                counts["PYTHON_PUT_CANCELS"] += 1
            if fate in ("CANCEL", "EXPIRE"):
                shot.overwrite()

        await asyncio.gather(*map(fly, self._shots))
        for stream in streams.values():
            with contextlib.suppress(RelayError), stream:
                await stream.end()

    async def _retry_all(self) -> None:
        # A new stream has no demand yet, so some puts time out before they are offered.
        with self._open(self._shots[0].peer, ANY) as stream:
            await asyncio.gather(*(self._retry(shot, stream) for shot in self._shots))
            await stream.end()

    async def _retry(self, shot: _Shot, stream: Stream) -> None:
        for turn in range(1, _TRIES + 1):
            timeout = None if turn == _TRIES else self._short_time()
            put = partial(stream.put, shot.message(), timeout=timeout)
            if not await shot.follow(put, cancelled=False):
                return
            counts["PYTHON_SAFE_RETRIES"] += turn < _TRIES

    async def _send(self) -> None:
        async def produce() -> AsyncIterator[Message]:
            for index, shot in enumerate(self._shots):
                if self.drill == "SEND_FAIL" and index == len(self._shots) // 2:
                    raise _ProducerError
                yield shot.message()
                # The next element is taken only when this one has arrived.
                shot.outcome = CONFIRMED
            if self.drill == "SEND_CANCEL":
                await asyncio.Event().wait()

        counts["PYTHON_SENDS"] += 1
        elements = len(self._shots) if self.drill == "SEND_WHOLE" else CUT
        with self._open(self._shots[0].peer, elements) as stream:
            try:
                async with asyncio.timeout(
                    self._short_time() if self.drill == "SEND_CANCEL" else None
                ):
                    await stream.send(produce())
            except RelayError:
                raise
            except (_ProducerError, TimeoutError):
                self._settle(CANCELLED)
        for shot in self._shots:
            shot.overwrite()

    async def _revoke(self) -> None:
        stream = self._open(self._shots[0].peer, CUT)
        puts = [
            asyncio.create_task(shot.follow(partial(stream.put, shot.message()), cancelled=True))
            for shot in self._shots
        ]
        await asyncio.sleep(self._random.choice([0, self._short_time()]))
        if self.drill == "STREAM_CANCEL":
            stream.cancel()
        elif self.drill == "STREAM_FAIL":
            stream.fail(_ProducerError())
        elif self.drill == "STREAM_CLOSE":
            stream.close()
        elif self.drill == "CLEANUP":
            self._relay.cleanup(stream.name)
        else:
            await self._relay.close()
        for shot in self._shots:
            shot.overwrite()
        counts[
            "PYTHON_RELAY_CLOSES" if self.drill == "RELAY_CLOSE" else "PYTHON_STREAM_CANCELS"
        ] += 1
        await asyncio.gather(*puts)

    def _open(self, peer: int, elements: int) -> Stream:
        way = "LANDED" if self._random.randrange(8 if self._on_gpu else 2) == 0 else "FETCHED"
        return self._relay.stream(peer, f"{way} {self.first_id} {peer} {elements}")

    def _settle(self, outcome: str) -> None:
        for shot in self._shots:
            if shot.outcome == HUNG:
                shot.outcome = outcome

    def _short_time(self) -> float:
        """From 20 microseconds to 20 ms, with every order of magnitude equally likely."""
        return float(20e-6 * 1000 ** self._random.random())
