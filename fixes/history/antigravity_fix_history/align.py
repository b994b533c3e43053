"""Lining up the kernel's replay with the stored conversation. No I/O, and linear time."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

TOOL = "tool_call"


class Key(NamedTuple):
    """Stands for a message or a tool call. Equal keys mean equal content."""

    kind: str
    content: Hashable


Pair = tuple[int | None, int | None]


def align(replayed: Sequence[Key], stored: Sequence[Key]) -> Iterator[Pair]:
    """Pairs of indices, in the order in which to show them.

    Every replayed item comes once and in its order, with the stored item that equals it, if
    any. A stored item that the replay lacks comes with None.
    """
    known = set(stored)
    anchors = list(_anchors(replayed, stored, known))
    # What the kernel shows at another place than we would must not come again.
    elsewhere = Counter(replayed) - Counter(replayed[r] for r, _ in anchors)
    next_r = next_s = 0
    for r, s in [*anchors, (len(replayed), len(stored))]:
        if r > next_r or s > next_s:
            reworded = {key.kind for key in replayed[next_r:r] if key not in known}
            for pair in _by_kind(replayed, range(next_r, r), stored, range(next_s, s), known):
                if pair[0] is not None:
                    yield pair
                elif elsewhere[key := stored[pair[1]]]:
                    elsewhere[key] -= 1
                elif key.kind not in reworded:
                    yield pair
        if r < len(replayed):
            yield r, s
        next_r, next_s = r + 1, s + 1


def _anchors(
    replayed: Sequence[Key], stored: Sequence[Key], known: set[Key]
) -> Iterator[tuple[int, int]]:
    """Equal items. At a difference, skip the stored one if the replay has too few like it."""
    surplus = Counter(stored)
    surplus.subtract(replayed)
    r = s = 0
    while r < len(replayed) and s < len(stored):
        if replayed[r] == stored[s]:
            yield r, s
            r, s = r + 1, s + 1
        elif surplus[stored[s]] > 0 and replayed[r] in known:
            surplus[stored[s]] -= 1
            s += 1
        else:
            surplus[replayed[r]] += 1
            r += 1


def _by_kind(
    replayed: Sequence[Key], rs: range, stored: Sequence[Key], ss: range, known: set[Key]
) -> Iterator[tuple[int, None] | tuple[None, int]]:
    """Between two anchors, take an unknown item for the next stored one of its kind.

    The kernel may split, join or reword what is stored.
    """
    left = Counter(stored[s].kind for s in ss)
    rest = iter(ss)
    for r in rs:
        kind = replayed[r].kind
        continues = kind != TOOL and r > rs.start and replayed[r - 1].kind == kind
        if left[kind] and not continues and replayed[r] not in known:
            for s in rest:
                left[stored[s].kind] -= 1
                if stored[s].kind == kind:
                    break
                yield None, s
        yield r, None
    yield from ((None, s) for s in rest)
