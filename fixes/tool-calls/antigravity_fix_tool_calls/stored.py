"""What the session's database has of a turn's calls, and the kernel doesn't send."""

import collections
import os
from collections.abc import Sequence

import trio

from agyproxy import JSON
from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.steps import UNFINISHED, Status, Step, StepType


class StoredCalls:
    """Follows the rows that are stored from the Unix time `since` on.

    Rows and calls have different ids, so the nth row for a file or a command line is taken to
    belong to the nth call for it.
    """

    def __init__(self, since: float) -> None:
        self._since, self._newest = since, -1
        #: The engine changes a row in place as its tool goes on, so these are read again.
        self._unfinished: dict[int, Step] = {}
        self._killed: list[Step] = []
        self._diffs = collections.defaultdict[str, dict[int, Sequence[JSON]]](dict)
        self._edits = collections.Counter[str]()
        self._reading = trio.Lock()

    async def catch_up(self, conversation: Conversation) -> None:
        """Raises `UnreadableError`."""
        async with self._reading:
            for step in await conversation.steps_since(self._since, self._newest, self._unfinished):
                if step.idx > self._newest or step.idx in self._unfinished:
                    self._newest = max(step.idx, self._newest)
                    self._take(step)

    def _take(self, step: Step) -> None:
        if step.status in UNFINISHED:
            self._unfinished[step.idx] = step
            return
        self._unfinished.pop(step.idx, None)
        if step.type == StepType.COMMAND and step.status == Status.CANCELED:
            self._killed.append(step)
        if step.type == StepType.EDIT and step.status == Status.DONE and (diffs := step.diffs()):
            self._diffs[os.path.normpath(diffs[0]["path"])][step.idx] = diffs

    def count_edit(self, path: str) -> int:
        """Note that an edit has completed, and return its number among those of its file."""
        self._edits[path := os.path.normpath(path)] += 1
        return self._edits[path] - 1

    def diffs(self, path: str, number: int) -> Sequence[JSON]:
        rows = sorted(self._diffs[os.path.normpath(path)].items())
        return rows[number][1] if number < len(rows) else []

    def commands(self) -> dict[str, list[Step]]:
        """For each command line, its rows that are running or were killed since the last call."""
        running = (step for step in self._unfinished.values() if step.status == Status.RUNNING)
        rows = collections.defaultdict(list)
        for step in sorted([*running, *self._killed], key=lambda step: step.idx):
            if step.call and step.type == StepType.COMMAND:
                rows[str(step.call.arguments.get("CommandLine"))].append(step)
        self._killed.clear()
        return rows
