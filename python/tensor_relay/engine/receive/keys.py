"""The keys of a peer's puts that have arrived, so that a retry is not delivered again."""

import hashlib
from collections import OrderedDict

from tensor_relay.engine import wire

_RECENT_KEYS = 4096

# A stream's number, and a key on it.
_Key = tuple[int, str]


def fingerprint(offer: wire.Offer) -> bytes:
    """What a retry has in common with its first attempt. It may come from another device."""
    tensors = [(spec.name, spec.dtype, spec.shape) for spec in offer.specs]
    text = ascii((tensors, sorted(offer.attributes.items())))
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class Keys:
    """Remembers the latest keys, and for any length of time those whose puts failed at the sender.

    A put that arrived has failed there if its WITHDRAW crosses the DONE, and may have if the link
    is lost. A sender reuses a slot only after reading its answer, so the last put of each slot is
    the only one to which either can still happen.
    """

    def __init__(self) -> None:
        self._recent: OrderedDict[_Key, bytes] = OrderedDict()
        self._last_in_slot: dict[int, tuple[int, _Key, bytes]] = {}
        self._unconfirmed: dict[int, dict[str, bytes]] = {}

    def find(self, stream: int, key: str) -> bytes | None:
        """The fingerprint of what has arrived under this key."""
        return self._recent.get((stream, key)) or self._unconfirmed.get(stream, {}).get(key)

    def on_done(self, transfer: int, stream: int, offer: wire.Offer) -> None:
        key, arrived = (stream, offer.key), fingerprint(offer)
        self._unconfirmed.get(stream, {}).pop(offer.key, None)
        self._last_in_slot[transfer & wire.SLOT_MASK] = transfer, key, arrived
        self._recent[key] = arrived
        self._recent.move_to_end(key)
        if len(self._recent) > _RECENT_KEYS:
            self._recent.popitem(last=False)

    def on_late_withdrawal(self, transfer: int) -> None:
        last = self._last_in_slot.get(transfer & wire.SLOT_MASK)
        if last is not None and last[0] == transfer:
            _, (stream, key), arrived = last
            if stream in self._unconfirmed:
                self._unconfirmed[stream][key] = arrived

    def open(self, stream: int) -> None:
        self._unconfirmed.setdefault(stream, {})

    def close(self, stream: int) -> None:
        self._unconfirmed.pop(stream, None)

    def inherit(self, lost: "Keys") -> None:
        """Takes over the default stream's keys from a link that was lost."""
        default = wire.DEFAULT_STREAM
        self._recent.update(
            (key, value) for key, value in lost._recent.items() if key[0] == default
        )
        self._unconfirmed[default] = lost._unconfirmed[default] | {
            key: arrived
            for _, (stream, key), arrived in lost._last_in_slot.values()
            if stream == default
        }
