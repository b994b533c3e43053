"""A turn: one prompt from the editor, until it is answered."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy import bus
from agyproxy.acp.attempts import Attempt
from agyproxy.acp.requests import Prompt
from agyproxy.acp.state import Cancellable
from agyproxy.bus.timers import Clock

if TYPE_CHECKING:
    from agyproxy.acp.view import Session

#: The turn whose prompt this task is handling.
current_turn: "contextvars.ContextVar[Turn | None]" = contextvars.ContextVar("current_turn")


@attrs.define(eq=False, repr=False)
class Turn(Cancellable):
    """One prompt from the editor with its follow-ups, until it is answered.

    It is `cancelled` once the user has cancelled it. The agent then gets no further prompt for it.
    """

    session: "Session"
    request: Prompt
    _begun_by: bus.Middleware
    #: What the agent has been sent for it, oldest first. Emptied once the editor is answered.
    attempts: Sequence[Attempt] = ()
    #: How many prompts the agent has been sent for it.
    prompts_sent: int = 0
    #: Whether the agent has sent reply text other than white space.
    replied: bool = False
    #: How many tool calls the agent has announced.
    tool_call_count: int = 0
    #: The Trio time of its last prompt to the agent, or of the agent's last update since.
    heard_at: float = 0.0
    _next_attempt: Attempt | None = attrs.field(default=None, init=False)
    _over: trio.Event = attrs.field(factory=trio.Event, init=False)

    def attempt(self) -> Attempt:
        """The attempt that the next `forward` of a prompt makes. Enter it with `async with`.

        Middleware nearer to the agent may make more; the latest is `attempts[-1]`.
        """
        if self._next_attempt is None:
            self._next_attempt = Attempt(self, self.request)
            if self.cancelled:
                self._next_attempt._cancel()
        return self._next_attempt

    def stopped_by(self, middleware: bus.Middleware) -> bool:
        """Whether it stopped the latest attempt, and the user hasn't cancelled, so it may go on."""
        stop = self.attempts[-1].stopped if self.attempts else None
        return bool(stop and stop.by == middleware.name and not self.cancelled)

    async def finished(self) -> None:
        """Wait until the editor has been answered."""
        await self._over.wait()

    @property
    def _clock(self) -> Clock:
        return self._begun_by._stage.chain.clock

    def _cancel(self) -> None:
        super()._cancel()
        if self._next_attempt:
            self._next_attempt._cancel()

    @contextlib.contextmanager
    def _as_current(self) -> Iterator[None]:
        token = current_turn.set(self)
        try:
            yield
        finally:
            current_turn.reset(token)


@contextlib.contextmanager
def taking_turn(session: "Session", request: Prompt, begun_by: bus.Middleware) -> Iterator[Turn]:
    turn = Turn(session, request, begun_by)
    session.turns = (*session.turns, turn)
    token = current_turn.set(turn)
    try:
        yield turn
    finally:
        current_turn.reset(token)
        session.turns = tuple(each for each in session.turns if each is not turn)
        session.turn = next((each for each in session.turns[::-1] if each.prompts_sent), None)
        if turn._next_attempt:
            turn._next_attempt._end()
        # Attempts refer to their turn, and a cycle would keep a large prompt in memory.
        turn.attempts, turn._next_attempt = (), None
        turn._over.set()
