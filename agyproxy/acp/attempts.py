"""An attempt: one prompt sent to the agent, within a turn."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVarTuple

import attrs
import trio

from agyproxy import bus
from agyproxy.acp.requests import Prompt, RequestPermission
from agyproxy.acp.state import Cancellable, UntilCancelled
from agyproxy.bus.timers import Clock

if TYPE_CHECKING:
    from agyproxy.acp.middleware import Middleware
    from agyproxy.acp.turns import Turn

_Arguments = TypeVarTuple("_Arguments")


class Stop(NamedTuple):
    """Which middleware stopped an attempt, and why."""

    by: str
    reason: str


@attrs.define(eq=False, repr=False)
class Attempt(Cancellable):
    """One prompt sent to the agent. A turn has a further one for each follow-up or retry.

    All middleware shares the same object. It is `cancelled` once anyone has asked the agent to
    stop working on it. Its tasks are cancelled when the agent answers or nobody waits for that any
    more, and are over before the block of `Turn.attempt` ends.
    """

    turn: "Turn"
    #: The prompt as the agent got it. Until it is `sent`, the one that began the turn.
    request: Prompt
    sent: bool = False
    #: The Trio time at which it was sent, or of the agent's last update or the user's last answer.
    #: A pause of `clock` moves it forward, like a deadline.
    heard_at: float = 0.0
    #: Whether the agent has sent reply text other than white space.
    replied: bool = False
    #: How many tool calls the agent has announced.
    tool_call_count: int = 0
    #: Whether a permission request was not allowed, by the user or by middleware.
    denied: bool = False
    stopped: Stop | None = None
    #: Whether the wait for its answer was given up, although the agent may still be at work.
    abandoned: bool = False
    _dialogs: dict[trio.CancelScope, RequestPermission] = attrs.field(factory=dict, init=False)
    #: The tasks that aren't due yet, and the scopes of those that have started.
    _timers: list[bus.Timer] = attrs.field(factory=list, init=False)
    _tasks: dict[trio.CancelScope, trio.Event] = attrs.field(factory=dict, init=False)
    _blocks: int = attrs.field(default=0, init=False)
    _over: bool = attrs.field(default=False, init=False)

    @property
    def dialogs(self) -> list[RequestPermission]:
        """The permission requests that wait for an answer."""
        return list(self._dialogs.values())

    def start_soon(
        self,
        task: Callable[[*_Arguments], Awaitable[object]],
        *arguments: *_Arguments,
        after: float = 0,
    ) -> None:
        """Run a task for as long as this attempt lasts, starting in `after` seconds.

        Until then it costs only a timer, so a short turn spawns nothing. If it raises, that is
        logged as a fault of the middleware whose method it is.
        """
        if self._over:
            return
        owner = getattr(task, "__self__", None)
        if not isinstance(owner, bus.Middleware):
            owner = self.turn._begun_by

        async def run(scope: trio.CancelScope) -> None:
            try:
                with self.turn._as_current(), scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    await task(*arguments)
            finally:
                self._tasks.pop(scope).set()

        def start() -> None:
            scope = trio.CancelScope()
            self._tasks[scope] = trio.Event()
            owner.start_soon(run, scope)

        if after > 0:
            self._timers.append(owner.call_later(after, start))
        else:
            start()

    def until_cancelled(self, grace: float = 0) -> UntilCancelled:
        """A cancel scope that fires `grace` seconds after this or its turn is `cancelled`."""
        return UntilCancelled(grace, self, self.turn)

    def stop(self, reason: str, *, by: "Middleware") -> None:
        """Cancel the agent's work and withdraw its dialogs, but keep the turn.

        The result is "cancelled", unless the agent had finished. The first reason given stands.
        """
        if self.stopped or self._over:
            return
        self.stopped = Stop(by.name, reason)
        # The cancel goes first. With only its dialog answered, the model would carry on.
        if self.sent:
            by._send_cancel(self.turn.session)
        self._cancel()
        self._withdraw_dialogs()

    async def __aenter__(self) -> "Attempt":
        self._blocks += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._blocks -= 1
        if not (self._blocks or self.sent):
            self.turn._next_attempt = None
            self._end()
        if self._over and self._tasks:
            with trio.CancelScope(shield=True):
                for finished in list(self._tasks.values()):
                    await finished.wait()

    @property
    def _clock(self) -> Clock:
        return self.turn._clock

    def _withdraw_dialogs(self) -> None:
        for scope in self._dialogs:
            scope.cancel()

    def _end(self) -> None:
        self._over = True
        for timer in self._timers:
            timer.cancel()
        for scope in self._tasks:
            scope.cancel()
