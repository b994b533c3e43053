"""Finding a repeated call, or a short cycle of calls. There is no I/O here."""

import collections
from typing import NamedTuple

LONGEST_CYCLE = 4


class Action(NamedTuple):
    """A finished tool call."""

    #: Equal for calls whose arguments and results look the same.
    fingerprint: int
    #: Whether it was taken from the real arguments and result, as opposed to a summary.
    exact: bool = True
    #: Whether the call waits, or reports that something is still under way.
    waits: bool = False
    #: Whether it looks at something that can change by itself, as commands and MCP tools may.
    external: bool = False
    title: str = ""
    time: float = 0


class Loop(NamedTuple):
    cycle: tuple[Action, ...]
    #: How many calls it has lasted, and how many of those came after it was first found.
    calls: int
    overrun: int
    seconds_per_call: float

    @property
    def exact(self) -> bool:
        return all(action.exact for action in self.cycle)


class Detector:
    """Takes one agent's calls in order. Each costs constant time, and memory doesn't grow."""

    def __init__(self, repeats: int, rounds: int) -> None:
        self._needed = {n: n * rounds if n > 1 else repeats for n in range(1, LONGEST_CYCLE + 1)}
        #: For each length of cycle, how many calls in a row were like the one that far back.
        self._streaks = dict.fromkeys(self._needed, 0)
        self._recent: collections.deque[Action] = collections.deque(maxlen=LONGEST_CYCLE + 1)

    def add(self, action: Action) -> Loop | None:
        """The loop that this call is part of, once it has gone on for long enough."""
        recent, streaks = self._recent, self._streaks
        recent.append(action)
        for length in streaks:
            same = length < len(recent) and recent[-1 - length].fingerprint == action.fingerprint
            streaks[length] = streaks[length] + 1 if same else 0
        for length, needed in self._needed.items():
            calls = streaks[length] + length
            is_one_call_repeated = 1 < length <= streaks[1] + 1
            if calls >= needed and not is_one_call_repeated:
                cycle = tuple(recent)[-length:]
                if any(each.waits for each in cycle):
                    return None
                pace = (action.time - recent[-1 - length].time) / length
                return Loop(cycle, calls, calls - needed, pace)
        return None
