"""A queue that no other process shares, for a replay."""

import contextlib
from collections.abc import AsyncIterator

import trio

from antigravity_fix_admission.queue import Queue


class PrivateLedger:
    """Stands in for a `Ledger`, in memory and on Trio's clock, which a replay simulates."""

    owner = "replay"
    keep_open: tuple[int, ...] = ()

    def __init__(self) -> None:
        self._queue = Queue()

    def now(self) -> float:
        return trio.current_time()

    @contextlib.asynccontextmanager
    async def editing(self) -> AsyncIterator[Queue]:
        yield self._queue

    def close(self) -> None:
        """There is no lock to give up."""
