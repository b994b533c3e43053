"""The notifications that one middleware is keeping back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy.bus.messages import Notification, Side
from agyproxy.bus.timers import Timer

if TYPE_CHECKING:
    from agyproxy.bus.chain import Stage

MAX_HELD_BYTES = 16 * 2**20


@attrs.define(eq=False, repr=False)
class _Queue:
    timer: Timer
    messages: list[Notification] = attrs.Factory(list)
    size: int = 0


class Holds:
    """A queue for each lane. Whatever is added leaves in order, by its deadline at the latest."""

    def __init__(self, stage: "Stage") -> None:
        self._stage = stage
        self._queues: dict[str | None, _Queue] = {}
        #: The message that was added last, until something is taken.
        self.newest: Notification | None = None

    def add(self, message: Notification, at_most: float) -> None:
        chain = self._stage.chain
        lane = chain.protocol.lane(message.frame.body)
        queue = self._queues.get(lane)
        if queue is None or trio.current_time() + at_most < queue.timer.deadline:
            timer = chain.clock._call_later(at_most, lambda: self.release(lane))
            if queue is None:
                queue = self._queues[lane] = _Queue(timer)
                chain.holding[lane] = chain.holding.get(lane, 0) + 1
            else:
                queue.timer.cancel()
                queue.timer = timer
        queue.messages.append(message)
        self.newest = message
        queue.size += len(message.frame.line)
        if queue.size > MAX_HELD_BYTES:
            self.release(lane)

    def forget_newest(self) -> None:
        assert self.newest
        lane = self._stage.chain.protocol.lane(self.newest.frame.body)
        queue, self.newest = self._queues[lane], None
        queue.size -= len(queue.messages.pop().frame.line)
        if not queue.messages:
            self.take(lane)

    def peek(self, lane: str | None) -> Sequence[Notification]:
        return self._queues[lane].messages if lane in self._queues else ()

    def take(self, lane: str | None) -> Sequence[Notification]:
        queue = self._queues.pop(lane, None)
        if queue is None:
            return ()
        self.newest = None
        queue.timer.cancel()
        holding = self._stage.chain.holding
        holding[lane] -= 1
        if not holding[lane]:
            del holding[lane]
        return queue.messages

    def release(self, lane: str | None) -> None:
        for message in self.take(lane):
            self._stage.send(message)

    def release_overtaken(self, lane: str | None, toward: Side) -> None:
        """Release what a request or answer on its way `toward` a side would overtake."""
        if any(message.toward is toward for message in self.peek(lane)):
            self.release(lane)
