"""Running async tests on a clock that skips ahead whenever everything waits."""

import contextlib
import functools
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import trio

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

#: A test that still waits after this much simulated time is stuck.
_SECONDS_UNTIL_STUCK = 7 * 24 * 3600


class _WaitForRealWork(trio.abc.Instrument):
    """Time must not skip while a thread or a child process works, or that would seem endless.

    It stands still for a thread. For a child it passes as in life, so that a timeout can end one.
    """

    def __init__(self, clock: "trio.testing.MockClock") -> None:
        self._clock = clock
        self._children = 0

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        threshold = math.inf if self._children or trio.testing.active_thread_count() else 0
        if self._clock.autojump_threshold != threshold:
            self._clock.autojump_threshold = threshold

    @contextlib.contextmanager
    def counting_children(self) -> Iterator[None]:
        """Trio has no hook for a new process, so wrap the constructor that all of them pass."""
        from unittest import mock

        original = trio.Process.__init__

        def init(process: trio.Process, *args: Any, **kwargs: Any) -> None:
            original(process, *args, **kwargs)
            if trio.lowlevel.current_clock() is self._clock:
                trio.lowlevel.spawn_system_task(self._follow, process)

        with mock.patch.object(trio.Process, "__init__", init):
            yield

    async def _follow(self, process: trio.Process) -> None:
        self._children += 1
        self._clock.rate = 1
        await process.wait()
        self._children -= 1
        if not self._children:
            self._clock.rate = 0


def run_on_mock_clock(task: Callable[[], Awaitable[_Result]], seed: int = 0) -> _Result:
    """`trio.run` in simulated time. `seed` decides the order in which ready tasks run."""
    # It imports pytest, which would delay each start of the simulated kernel.
    import trio.testing

    async def bounded() -> _Result:
        with trio.fail_after(_SECONDS_UNTIL_STUCK):
            return await task()

    # Trio keeps these two for test tools; pytest-trio and Hypothesis use them the same way.
    scheduler = trio._core._run
    vars(scheduler)["_ALLOW_DETERMINISTIC_SCHEDULING"] = True
    scheduler._r.seed(seed)
    clock = trio.testing.MockClock(autojump_threshold=0)
    waiting = _WaitForRealWork(clock)
    with waiting.counting_children():
        return trio.run(bounded, clock=clock, instruments=[waiting])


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
