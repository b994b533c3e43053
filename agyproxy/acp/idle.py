"""Stopping an agent that has nothing to do, so that its memory comes back.

Recovery starts it again at the next request, and restores each session when it is next used.
"""

import math
from typing import NamedTuple

import trio

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.view import Session
from agyproxy.bus import Timer
from agyproxy.transports.process import holds_leftovers

_DEFAULT_SECONDS = 15 * 60
#: A start takes seconds, so a few closed sessions are worth less haste than many.
_SECONDS_WITH_FEW_CLOSED, _SECONDS_WITH_MANY_CLOSED, _MANY = 60, 5, 4


class _Agent(NamedTuple):
    #: Whether a tool call that is open after its turn stands for work in the background.
    works_between_turns: bool = True
    #: Whether a session's process lasts as long as the agent, unless it offers `session/close`.
    keeps_closed_sessions: bool = False


#: By name, the agents whose work is known to show. Any other may be busy in ways that we can't see.
_KNOWN = {
    "antigravity-acp": _Agent(works_between_turns=False, keeps_closed_sessions=True),
    "Antigravity ACP Server": _Agent(),
    "agyproxy-stream-json": _Agent(),
    "agyproxy-engine": _Agent(),
}


class IdleStop:
    """Costs a turn nothing: one timer runs, and looks at when a peer last wrote."""

    def __init__(self, position: Middleware, timeout: float | None) -> None:
        self._position = position
        self._view = position.view
        self._timeout = timeout
        self._timer: Timer | None = None
        #: The sessions that the running agent has, though the editor has closed them.
        self._closed: set[str] = set()

    def agent_greeted(self) -> None:
        self._look_in(self._patience())

    def agent_exited(self) -> None:
        self._closed.clear()
        self._look_in(math.inf)

    def session_closed(self, session: Session) -> None:
        agent = self._view.agent
        kept = _KNOWN.get(agent.name, _Agent()).keeps_closed_sessions
        if kept and session.opened_by and not agent.supports("sessionCapabilities", "close"):
            if not session.lost:
                self._closed.add(session.id)
            if self._timer:
                self._look_in(self._patience())

    def _patience(self) -> float:
        """How long both peers must be silent before the agent is stopped."""
        view, timeout = self._view, self._timeout
        if timeout is None:
            # Whatever runs on another machine may own more than we know of.
            known = view.agent.name in _KNOWN and not (view.launch.remote or view.replaying)
            timeout = _DEFAULT_SECONDS if known else 0
        if timeout <= 0:
            return math.inf
        self._closed -= view.sessions.keys()
        if len(self._closed) >= _MANY:
            return min(timeout, _SECONDS_WITH_MANY_CLOSED)
        if self._closed and all(session.lost for session in view.sessions.values()):
            return min(timeout, _SECONDS_WITH_FEW_CLOSED)
        return timeout

    def _look_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if seconds < math.inf:
            position = self._position
            self._timer = position.call_later(seconds, lambda: position.start_soon(self._look))

    async def _look(self) -> None:
        if not self._position._supervisor.run:
            return
        patience = self._patience()
        remaining = self._position._stage.chain.read_at + patience - trio.current_time()
        if remaining > 0:
            self._look_in(remaining)
        elif self._position._supervisor.work.count:
            self._look_in(patience)
        elif self._would_lose_something():
            self._look_in(max(patience, _SECONDS_WITH_FEW_CLOSED))
        else:
            await self._position.restart_agent("it was idle")

    def _would_lose_something(self) -> bool:
        view, supervisor = self._view, self._position._supervisor
        run, sessions = supervisor.run, view.sessions.values()
        in_background = _KNOWN.get(view.agent.name, _Agent()).works_between_turns
        return bool(
            supervisor.keepers.count
            or (run and (run.link.unanswered or run.link.owes_answers))
            or any(each.turns or (in_background and each.tool_calls) for each in sessions)
            or (sessions and not view.agent.can_reopen)
            or view.protocol_version != 1
            or holds_leftovers()
        )
