"""Running async tests on a clock that skips ahead whenever everything waits."""

import functools
import math
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

import trio
import trio.testing

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

#: A test that still waits after this much simulated time is stuck.
_SECONDS_UNTIL_STUCK = 7 * 24 * 3600


class _WaitForThreads(trio.abc.Instrument):
    """Time must not skip while a worker thread is busy, or it would seem to take for ever."""

    def __init__(self, clock: trio.testing.MockClock) -> None:
        self._clock = clock

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        threshold = math.inf if trio.testing.active_thread_count() else 0
        if self._clock.autojump_threshold != threshold:
            self._clock.autojump_threshold = threshold


def run_on_mock_clock(task: Callable[[], Awaitable[_Result]], seed: int = 0) -> _Result:
    """`trio.run` in simulated time. `seed` decides the order in which ready tasks run."""

    async def bounded() -> _Result:
        with trio.fail_after(_SECONDS_UNTIL_STUCK):
            return await task()

    # Trio keeps these two for test tools; pytest-trio and Hypothesis use them the same way.
    scheduler = trio._core._run
    vars(scheduler)["_ALLOW_DETERMINISTIC_SCHEDULING"] = True
    scheduler._r.seed(seed)
    clock = trio.testing.MockClock(autojump_threshold=0)
    return trio.run(bounded, clock=clock, instruments=[_WaitForThreads(clock)])


def on_mock_clock(
    test: Callable[_Parameters, Awaitable[_Result]],
) -> Callable[_Parameters, _Result]:
    """Turn an async test into a plain one that runs in simulated time.

    If the test has a parameter called `seed`, that also seeds the scheduler.
    """

    @functools.wraps(test)
    def run(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        seed = kwargs.get("seed", 0)
        assert isinstance(seed, int)
        return run_on_mock_clock(functools.partial(test, *args, **kwargs), seed)

    return run
