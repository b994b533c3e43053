"""Finding what two texts have in common."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

#: Lines are compared first, and then the words of the lines that differ.
_UNITS = (re.compile(r"[^\n]*\n|[^\n]+"), re.compile(r"\w+ *|\W *"))
#: Fewer equal words in a row may be chance.
_CONVINCING = 3
#: These keep the quadratic parts of a comparison small.
_MOST_EXACT, _MOST_PAIRS = 2000, 10**8

#: A start in each of two lists, and how many items are equal from there.
_Match = tuple[int, int, int]


def compare(old: str, new: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """The two texts in pairs of parts, which are equal wherever they can be."""
    if old == new or not old or not new:
        yield old, new
    elif depth == len(_UNITS):
        head, tail = _equal_ends(old, new)
        yield old[:head], old[:head]
        yield old[head : len(old) - tail], new[head : len(new) - tail]
        yield old[len(old) - tail :], old[len(old) - tail :]
    else:
        for a, b in aligned(_UNITS[depth].findall(old), _UNITS[depth].findall(new)):
            yield from compare("".join(a), "".join(b), depth + 1)


def aligned(a: list[str], b: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The two lists in pairs of parts, equal and unequal by turns."""
    matches: list[_Match] = []
    i = k = 0
    for j, m, size in _long_matches(a, b):
        common = _common(a[i:j], b[k:m], at_end=(j, m) == (len(a), len(b)))
        matches += [(i + x, k + y, 1) for x, y in common]
        matches.append((j, m, size))
        i, k = j + size, m + size
    i = k = 0
    same: list[str] = []
    for j, m, size in matches:
        if (j, m) != (i, k):
            yield same, same
            yield a[i:j], b[k:m]
            same = []
        same += a[j : j + size]
        i, k = j + size, m + size
    yield same, same


def _equal_ends(a: Sequence[str], b: Sequence[str]) -> tuple[int, int]:
    head = sum(itertools.takewhile(bool, map(str.__eq__, a, b)))
    tail = sum(itertools.takewhile(bool, map(str.__eq__, reversed(a[head:]), reversed(b[head:]))))
    return head, tail


def _long_matches(a: list[str], b: list[str]) -> Iterator[_Match]:
    head, tail = _equal_ends(a, b)
    old, new = a[head : len(a) - tail], b[head : len(b) - tail]
    yield 0, 0, head
    if min(len(old), len(new)) >= _CONVINCING:
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > _MOST_EXACT)
        for j, m, size in matcher.get_matching_blocks():
            if size >= _CONVINCING:
                yield head + j, head + m, size
    yield len(a) - tail, len(b) - tail, tail


def _common(a: list[str], b: list[str], *, at_end: bool) -> list[tuple[int, int]]:
    """A longest common subsequence, as pairs of indexes.

    difflib takes the first of equally long matches, so one "a" in a removed passage would pass for
    the reply's. Each row of the usual table is one integer here, with a 0 where the length grows.
    """
    if not 0 < len(a) * len(b) <= _MOST_PAIRS:
        return []
    places = dict.fromkeys(b, 0)
    for index, item in enumerate(a):
        if item in places:
            places[item] |= 1 << index
    rows = [(1 << len(a)) - 1]
    for item in b:
        matched = rows[-1] & places[item]
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & rows[0])
    pairs, i, k = [], len(a), len(b)
    # A passage that was removed from the end has full stops too. The reply's own comes before it.
    while at_end and i and rows[k] >> (i - 1) & 1:
        i -= 1
    while i and k:
        if a[i - 1] == b[k - 1]:
            i, k = i - 1, k - 1
            pairs.append((i, k))
        elif rows[k] >> (i - 1) & 1:
            i -= 1
        else:
            k -= 1
    return pairs[::-1]
