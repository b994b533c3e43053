import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antigravity_fix_loops.detector import Action, Detector


def first_loop(letters, repeats=8):
    detector = Detector(repeats, 5)
    loops = (
        detector.add(Action.unique() if each == "z" else Action(ord(each), has_effects=each == "x"))
        for each in letters
    )
    return next((number for number, loop in enumerate(loops, 1) if loop), None)


@pytest.mark.parametrize(
    ("cycle", "calls"),
    [
        ("a", 8),
        ("ab", 10),
        ("aab", 15),
        ("abac", 20),
        ("abcde", None),
        ("z", None),
        ("az", None),
        ("x", 8),
        ("ax", 16),
    ],
)
def test_when_a_cycle_is_found(cycle, calls):
    assert first_loop(cycle * 50) == calls


def test_one_repeated_call_is_no_cycle():
    assert first_loop("a" * 50, repeats=30) == 30


@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=5), st.integers(1, 8)), max_size=6))
def test_it_agrees_with_a_search_of_the_whole_history(runs):
    letters = "".join(cycle * times for cycle, times in runs)

    def loops(text):
        times = {1: 8, 2: 5, 3: 5, 4: 5}
        return any(len(text) >= n and text.endswith(text[-n:] * times[n]) for n in times)

    ends = (end for end in range(1, len(letters) + 1) if loops(letters[:end]))
    assert first_loop(letters) == next(ends, None)


def test_it_keeps_no_history():
    detector = Detector(8, 5)
    tracemalloc.start()
    try:
        for number in range(20_000):
            detector.add(Action(number // 1000))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50_000
