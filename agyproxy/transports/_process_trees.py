"""The trees of processes that agyproxy has started, and would end."""

import contextlib
from collections.abc import Iterator
from typing import Protocol


class Tree(Protocol):
    @property
    def pid(self) -> int | None: ...

    def members(self) -> set[int]:
        """The processes that a stop would end."""


_trees: set[Tree] = set()


@contextlib.contextmanager
def running(tree: Tree) -> Iterator[None]:
    _trees.add(tree)
    try:
        yield
    finally:
        _trees.remove(tree)


def holds_leftovers() -> bool:
    """Whether a stop would end a process whose parent has gone, as after `nohup server &`."""
    return any(tree.members() - family(tree.pid) for tree in tuple(_trees) if tree.pid)


def family(pid: int) -> set[int]:
    """A process and its descendants."""
    import psutil

    with contextlib.suppress(psutil.Error):
        return {pid, *(each.pid for each in psutil.Process(pid).children(recursive=True))}
    return {pid}
