"""Many timers in one task, so that setting one on every turn costs next to nothing."""

import math
from collections.abc import Callable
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


class Timers:
    def __init__(self) -> None:
        self._waiting: dict[Timer, None] = {}
        self._alarm = trio.CancelScope()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(self._waiting, trio.current_time() + seconds, callback)
        self._waiting[timer] = None
        if timer.deadline < self._alarm.deadline:
            self._alarm.deadline = timer.deadline
        return timer

    async def run(self) -> NoReturn:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._fire()
            soonest = min((timer.deadline for timer in self._waiting), default=math.inf)
            self._alarm = trio.CancelScope(deadline=soonest)

    def _fire(self) -> None:
        # In `run`, the loop's variable would keep the last callback and its session alive.
        now = trio.current_time()
        for timer in sorted(self._waiting, key=lambda timer: timer.deadline):
            # An earlier callback may have cancelled this timer.
            if timer.deadline <= now and timer in self._waiting:
                callback = timer.callback
                timer.cancel()
                callback()
