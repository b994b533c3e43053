"""Finding a repeated call, or a short cycle of calls. There is no I/O here."""

import collections
import itertools
from typing import NamedTuple

LONGEST_CYCLE = 4
#: No hash is this large.
_UNIQUE = itertools.count(2**64)


class Action(NamedTuple):
    """A finished tool call."""

    #: Equal for calls whose arguments and results look the same.
    fingerprint: int
    #: Whether it was taken from the real arguments and result, as opposed to a summary.
    exact: bool = True
    #: Whether making it again may do something new, as a command or an MCP call may.
    has_effects: bool = False
    title: str = ""

    @classmethod
    def unique(cls) -> "Action":
        """Something that is like no other call, and so ends every repetition."""
        return cls(next(_UNIQUE))


class Loop(NamedTuple):
    cycle: tuple[Action, ...]
    #: How many calls it has lasted, and how many of those came after it was first found.
    calls: int
    overrun: int

    @property
    def has_effects(self) -> bool:
        return any(action.has_effects for action in self.cycle)

    @property
    def exact(self) -> bool:
        return all(action.exact for action in self.cycle)


class Detector:
    """Takes one agent's calls in order. Each costs constant time, and memory doesn't grow."""

    def __init__(self, repeats: int, rounds: int) -> None:
        self._repeats, self._rounds = repeats, rounds
        #: For each length of cycle, how many calls in a row were like the one that far back.
        self._streaks = dict.fromkeys(range(1, LONGEST_CYCLE + 1), 0)
        self._recent: collections.deque[Action] = collections.deque(maxlen=LONGEST_CYCLE + 1)

    def add(self, action: Action) -> Loop | None:
        """The loop that this call is part of, once it has gone on for long enough."""
        recent, streaks = self._recent, self._streaks
        recent.append(action)
        for length in streaks:
            same = length < len(recent) and recent[-1 - length].fingerprint == action.fingerprint
            streaks[length] = streaks[length] + 1 if same else 0
        for length, streak in streaks.items():
            is_one_call_repeated = 1 < length <= streaks[1] + 1
            if streak >= length and not is_one_call_repeated:
                cycle, calls = tuple(recent)[-length:], streak + length
                counts_as_one = length == 1 or any(each.has_effects for each in cycle)
                needed = length * (self._repeats if counts_as_one else self._rounds)
                if calls >= needed:
                    return Loop(cycle, calls, calls - needed)
        return None
