"""A stream or a call, as the place that rows go to."""

from tensor_relay.engine.link import Link
from tensor_relay.engine.send.put import Put
from tensor_relay.engine.stream.named import NamedStream


class Sink:
    """What `Stream` and `Call` have in common."""

    def __init__(self, link: Link, state: NamedStream) -> None:
        self._link = link
        self._state = state

    @property
    def has_room(self) -> bool:
        """Whether a row would go now.

        Up to four wait here for the receiver to ask for them, and 256 that it has asked for.
        """
        return self._state.outbox.room() > 0

    @property
    def is_open(self) -> bool:
        """Whether a row may yet go."""
        return self._state.outbox.closed is None

    def _take_row(self, put: Put) -> None:
        put.is_row = True
        self._state.begin_sending()
        self._state.outbox.queue(put)
