"""What is sent, and what a sender hears."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from numpy.typing import NDArray

from tensor_relay.errors import MismatchError, MissingValueError, StreamEndedError
from tensor_relay.values import decode, encode

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "torch.Tensor | NDArray[Any]"
# Which of the two a relay gives depends on a setting, so a type checker cannot know.
AnyArray: TypeAlias = Any


@dataclass(frozen=True, slots=True)
class Message(Mapping[str, AnyArray]):
    """Tensors and attributes that arrive as a unit. `names` has one for each tensor, or none.

    It is a mapping of the values that those stand for, in which a tensor without a name is under
    "". Reading it raises `MismatchError` if one of them is malformed.

    Iterating over one whose names repeat raises, and `tensors` has them all.
    """

    tensors: Sequence[AnyArray] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    names: Sequence[str] = ()
    source: int = -1
    _values: dict[str, Any] | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.names and len(self.names) != len(self.tensors):
            raise ValueError(f"{len(self.tensors)} tensors cannot have {len(self.names)} names")

    @staticmethod
    def of(tensors: Mapping[str, Any], attributes: Mapping[str, str] | None = None) -> "Message":
        """A message of tensors and any other values, which may be nested."""
        named, encoded = encode(tensors)
        if attributes:
            encoded = {**attributes, **encoded}
        return Message(list(named.values()), encoded, list(named))

    def __getitem__(self, name: str) -> AnyArray:
        """The value with this name. Of tensors that share one, the first."""
        values = self._decoded()
        if name not in values:
            raise MissingValueError(name, list(values), self.source)
        return values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._decoded()

    def __iter__(self) -> Iterator[str]:
        keys = self._keys()
        if len(set(keys)) < len(keys):
            raise MismatchError(
                f"the names {list(keys)} repeat, so a mapping would lose tensors: use `tensors`"
            )
        return iter(self._decoded())

    def __len__(self) -> int:
        return len(self._decoded())

    def __bool__(self) -> bool:
        """True even without values, so that `if message:` tells one from None."""
        return True

    def _decoded(self) -> dict[str, Any]:
        values = self._values
        if values is None:
            values = {}
            for name, tensor in zip(self._keys(), self.tensors, strict=True):
                values.setdefault(name, tensor)
            object.__setattr__(self, "_values", decode(values, self.attributes))
        return values

    def _keys(self) -> Sequence[str]:
        return self.names or [""] * len(self.tensors)

    @property
    def tensor(self) -> AnyArray:
        """The only tensor."""
        self.check_single(len(self.tensors))
        return self.tensors[0]

    @staticmethod
    def check_single(count: int) -> None:
        if count != 1:
            raise MismatchError(f"the message holds {count} tensors: take it as a Message")


class Messages:
    """Iterates over a stream. Unlike a generator, it goes on after a step was cancelled."""

    def __init__(self, receive: Callable[[], Awaitable[Message]]) -> None:
        self._receive = receive
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if self._closed:
            raise StopAsyncIteration
        try:
            return await self._receive()
        except StreamEndedError:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """Ends this iteration, and leaves the stream as it is."""
        self._closed = True


Payload: TypeAlias = "Array | Mapping[str, Any]"


class Completion(NamedTuple):
    """The whole message is in the receiver's memory."""

    peer: int
    nbytes: int
    transport: str
