"""Where a session's database is, and how to read it from async code.

This module is imported at start-up. apsw and protobuf are not, until something is read.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import trio

from agyproxy.antigravity.home import conversations_dir

if TYPE_CHECKING:
    from agyproxy.antigravity.channels.engine.store import Record
    from agyproxy.antigravity.conversation.reader import Reader
    from agyproxy.antigravity.conversation.steps import Step

__all__ = ["Conversation", "UnknownLayoutError", "UnreadableError", "engine_sessions"]

T = TypeVar("T")


class UnreadableError(Exception):
    """The database is damaged, of an unknown layout, or stayed busy."""


class UnknownLayoutError(UnreadableError):
    """The database is sound, but not laid out as we know it."""


def engine_sessions() -> list[Record]:
    """The engine channel's saved sessions, newest first. This blocks."""
    from agyproxy.antigravity.channels.engine.store import Record

    return Record.used_ones()


class Conversation:
    """One session's database. Each read opens it anew, read-only, in a worker thread."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, session_id: str, folder: Path | None = None) -> Self | None:
        """None unless `session_id` is a UUID, so that no id can lead out of the folder."""
        if not re.fullmatch(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){4}[0-9a-fA-F]{8}", session_id):
            return None
        return cls((folder or conversations_dir()) / f"{session_id}.db")

    @classmethod
    def find(cls, session_id: str, env: Mapping[str, str] = os.environ) -> Self | None:
        """None unless a kernel that runs with `env` has a database for the session."""
        conversation = cls.of(session_id, conversations_dir(env))
        return conversation if conversation and os.path.isfile(conversation.path) else None

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Run `query` on one snapshot. A cancel abandons it. Raises `UnreadableError`."""

        def run() -> T:
            from agyproxy.antigravity.conversation.reader import open_reader

            with open_reader(self.path) as reader:
                return query(reader)

        return await trio.to_thread.run_sync(run, abandon_on_cancel=True)

    async def steps(self, after: int = -1, limit: int = 500) -> list[Step]:
        """The next steps whose `idx` is above `after`, oldest first."""
        return await self.read(lambda reader: list(reader.steps(after=after, limit=limit)))

    async def steps_since(
        self, time: float, after: int = -1, again: Iterable[int] = ()
    ) -> list[Step]:
        """The steps above `after` that were created from a Unix time on, oldest first.

        They follow those whose `idx` is in `again`: the engine changes unfinished steps in place.
        """
        # Windows gives Go and Python clocks that differ by up to a tick.
        since, known = time - (0.016 if sys.platform == "win32" else 0), sorted(again)

        def is_new(step: Step) -> bool:
            return step.created is None or step.created >= since

        def query(reader: Reader) -> list[Step]:
            old = [step for idx in known for step in reader.steps(after=idx - 1, limit=1)]
            new = list(itertools.takewhile(is_new, reader.steps(after=after, backwards=True)))
            return old + new[::-1]

        return await self.read(query)

    async def last_step(self) -> Step | None:
        """The newest step, at the cost of one row. None if there is none yet."""
        return await self.read(lambda reader: reader.last())

    async def last_steps(self, count: int) -> list[Step]:
        """The newest `count` steps, oldest first."""
        steps = await self.read(lambda reader: list(reader.steps(backwards=True, limit=count)))
        return steps[::-1]
