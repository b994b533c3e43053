"""The clock for deadlines on the server: many timers in one task, so that each costs little."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NoReturn, Self

import attrs
import trio


@attrs.define(eq=False)
class Timer:
    """A callback that is due later. As a context manager, it is cancelled on leaving the block."""

    _waiting: dict["Timer", None]
    deadline: float
    callback: Callable[[], object]

    def cancel(self) -> None:
        self._waiting.pop(self, None)
        # Its owner usually keeps the timer, and the callback its owner.
        self.callback = _nothing

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


def _nothing() -> None:
    pass


class Clock:
    """Counts only the time in which we listen to the server.

    While the client is too slow, we stop reading, and the server's answer may be waiting in its
    pipe. Every deadline that is set here moves back by the length of such a pause.
    """

    def __init__(self) -> None:
        self._waiting: dict[Timer, None] = {}
        self._alarm = trio.CancelScope()
        self._paused_at: float | None = None
        #: Each is called with the length of a pause that has just ended.
        self._after_pause: list[Callable[[float], object]] = []

    @contextlib.contextmanager
    def move_on_after(self, seconds: float) -> Iterator[trio.CancelScope]:
        """Like Trio's function of that name."""
        with trio.CancelScope() as scope, self._call_later(seconds, scope.cancel):
            yield scope

    async def sleep(self, seconds: float) -> None:
        with self.move_on_after(seconds):
            await trio.sleep_forever()

    def _call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        now = trio.current_time() if self._paused_at is None else self._paused_at
        timer = Timer(self._waiting, now + seconds, callback)
        self._waiting[timer] = None
        if timer.deadline < self._alarm.deadline and self._paused_at is None:
            self._alarm.deadline = timer.deadline
        return timer

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        began = self._paused_at = trio.current_time()
        try:
            yield
        finally:
            self._paused_at, length = None, trio.current_time() - began
            for timer in self._waiting:
                timer.deadline += length
            for callback in self._after_pause:
                callback(length)
            self._alarm.deadline = self._soonest()

    async def _run(self) -> NoReturn:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm = trio.CancelScope()
            if self._paused_at is None:
                self._fire()
                self._alarm.deadline = self._soonest()

    def _soonest(self) -> float:
        return min((timer.deadline for timer in self._waiting), default=math.inf)

    def _fire(self) -> None:
        # In `_run`, the loop's variable would keep the last callback and its session alive.
        now = trio.current_time()
        for timer in sorted(self._waiting, key=lambda timer: timer.deadline):
            # An earlier callback may have cancelled this timer.
            if timer.deadline <= now and timer in self._waiting:
                callback = timer.callback
                timer.cancel()
                callback()
