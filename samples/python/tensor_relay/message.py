"""What is sent, and what a sender hears."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from .errors import MismatchError

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "torch.Tensor | NDArray[Any]"
# Which of the two a relay gives depends on a setting, so a type checker cannot know.
AnyArray: TypeAlias = Any


@dataclass(frozen=True, slots=True)
class Message:
    """Tensors and attributes that arrive as a unit. `names` has one for each tensor, or none."""

    tensors: Sequence[AnyArray] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    names: Sequence[str] = ()
    source: int = -1

    def __post_init__(self) -> None:
        if self.names and len(self.names) != len(self.tensors):
            raise ValueError(f"{len(self.tensors)} tensors cannot have {len(self.names)} names")

    @staticmethod
    def of(tensors: Mapping[str, Array], attributes: Mapping[str, str] | None = None) -> "Message":
        return Message(list(tensors.values()), attributes or {}, list(tensors))

    def __getitem__(self, name: str) -> AnyArray:
        """The first tensor with this name."""
        if name not in self.names:
            raise KeyError(f"no tensor {name!r} among {list(self.names)}")
        return self.tensors[self.names.index(name)]

    @property
    def tensor(self) -> AnyArray:
        """The only tensor."""
        self.check_single(len(self.tensors))
        return self.tensors[0]

    @staticmethod
    def check_single(count: int) -> None:
        if count != 1:
            raise MismatchError(f"the message holds {count} tensors: take it as a Message")


Payload: TypeAlias = "Array | Message"


class Completion(NamedTuple):
    """The whole message is in the receiver's memory."""

    peer: int
    nbytes: int
    transport: str
