"""Has all nodes send the same checkpoint when uploads fall behind. Left alone, each might send shards of another."""

from collections import defaultdict
from collections.abc import Iterable

from ...contract.run.checkpoints import is_whole


class CheckpointAgreement:
    """The main node's account of the checkpoints that nodes hold and have yet to send."""

    def __init__(self) -> None:
        self._steps: dict[str, int] = {}
        self._names: dict[str, set[str]] = defaultdict(set)
        self._unsent: dict[str, set[int]] = defaultdict(set)
        self._whole: set[str] = set()
        self._current: str | None = None

    def held(self, node: int, path: str, step: int, marks: Iterable[str], nodes: int) -> None:
        self._steps[path] = step
        self._names[path].update(marks)
        self._unsent[path].add(node)
        if is_whole(path, self._names[path], nodes):
            self._whole.add(path)

    def sent(self, node: int, path: str) -> None:
        self._unsent[path].discard(node)
        if not self._unsent[path]:
            self._whole.discard(path)

    def given_up(self, path: str) -> None:
        self._whole.discard(path)

    def wanted(self) -> list[str]:
        """The checkpoint that is on its way, until every node has sent it, and then the newest that can be whole."""
        newest = max(self._whole, key=self._steps.__getitem__, default=None)
        if self._current not in self._whole:
            self._current = newest
        return [path for path in dict.fromkeys([self._current, newest]) if path]
