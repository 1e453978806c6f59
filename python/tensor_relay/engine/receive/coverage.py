"""Which bytes of a message its chunks have named."""

from bisect import bisect_right

from tensor_relay.errors import check


class Coverage:
    """Runs of bytes that never overlap. Chunks may come in any order."""

    def __init__(self) -> None:
        self.nbytes = 0
        # For each tensor, where its runs start and end, alternately. Runs that touch are one.
        self._edges: dict[int, list[int]] = {}

    def add(self, part: int, offset: int, nbytes: int) -> None:
        edges, end = self._edges.setdefault(part, []), offset + nbytes
        at = bisect_right(edges, offset)
        check(at % 2 == 0 and (at == len(edges) or end <= edges[at]), "two chunks overlap")
        if at < len(edges) and edges[at] == end:
            del edges[at]
        else:
            edges.insert(at, end)
        if at > 0 and edges[at - 1] == offset:
            del edges[at - 1]
        else:
            edges.insert(at, offset)
        self.nbytes += nbytes
