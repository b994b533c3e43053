"""The shared, read-only view of the agent, the editor, sessions, turns and tool calls.

It shows what the agent was told and what it said, before any middleware has rewritten that for
the editor. Only the two ends of the chain write to it.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import trio

from agyproxy.acp.parts import AvailableCommand, ConfigOption, Mode, ToolCallFields
from agyproxy.acp.requests import Initialize, InitializeResult, OpenSession, Prompt
from agyproxy.transports.launch import Launch

_State = TypeVar("_State")

#: The turn whose prompt this task is handling.
current_turn: "contextvars.ContextVar[Turn | None]" = contextvars.ContextVar("current_turn")


def write(target: object, **changes: object) -> None:
    """Change what is read-only to everyone else."""
    vars(target).update(changes)


@attrs.frozen(slots=False, eq=False, repr=False)
class _Stateful:
    _states: dict[type, Any] = attrs.field(factory=dict, init=False)

    def state(self, kind: type[_State]) -> _State:
        """The instance of `kind` that belongs here, made on first use and freed with its owner."""
        try:
            state: _State = self._states[kind]
        except KeyError:
            state = self._states[kind] = kind()
        return state


@attrs.frozen(slots=False, eq=False, repr=False)
class Turn(_Stateful):
    """One prompt from the editor, until it is answered. Follow-ups belong to the same turn."""

    session: "Session"
    request: Prompt
    #: Whether the user has cancelled it. The agent gets no further prompt for such a turn.
    cancelled: bool = False
    #: How many prompts the agent has been sent for it.
    prompts_sent: int = 0
    #: Whether the agent has sent reply text other than white space.
    replied: bool = False
    #: How many tool calls the agent has announced.
    tool_call_count: int = 0
    #: The Trio time of its last prompt to the agent, or of the agent's last update since.
    heard_at: float = 0.0
    _scopes: dict[trio.CancelScope, float] = attrs.field(factory=dict, init=False)
    _over: trio.Event = attrs.field(factory=trio.Event, init=False)

    @contextlib.contextmanager
    def until_cancelled(self, grace: float = 0) -> Iterator[trio.CancelScope]:
        """A cancel scope that fires `grace` seconds after the user cancels this turn."""
        with trio.CancelScope() as scope:
            self._scopes[scope] = grace
            if self.cancelled:
                scope.relative_deadline = grace
            try:
                yield scope
            finally:
                del self._scopes[scope]

    async def finished(self) -> None:
        """Wait until the editor has been answered."""
        await self._over.wait()

    def _cancel(self) -> None:
        if not self.cancelled:
            write(self, cancelled=True)
            for scope, grace in self._scopes.items():
                scope.relative_deadline = grace


@attrs.frozen(slots=False, eq=False, repr=False)
class Session(_Stateful):
    id: str
    #: The request that last opened it, as the agent got it. None if that wasn't seen.
    opened_by: OpenSession | None = None
    mode: str | None = None
    modes: Sequence[Mode] = ()
    model: str | None = None
    options: Sequence[ConfigOption] = ()
    commands: Sequence[AvailableCommand] = ()
    #: The tool calls that haven't finished, each with its updates merged.
    tool_calls: Mapping[str, ToolCallFields] = attrs.Factory(dict)
    #: The unanswered turns, oldest first.
    turns: Sequence[Turn] = ()
    #: The unanswered turn that the agent was last prompted for.
    turn: Turn | None = None
    #: Whether it has to be restored before its next use.
    lost: bool = False
    _owed: set[object] = attrs.field(factory=set, init=False)
    _settling: trio.lowlevel.ParkingLot = attrs.field(factory=trio.lowlevel.ParkingLot, init=False)

    @property
    def cwd(self) -> str | None:
        return self.opened_by.cwd if self.opened_by else None

    def option(self, category: str) -> ConfigOption | None:
        """The first option of a category, such as "thought_level"."""
        return next((option for option in self.options if option.category == category), None)

    @property
    def busy(self) -> bool:
        """Whether the agent owes the answer to a prompt, even one that nobody waits for."""
        return bool(self._owed)

    async def settled(self) -> None:
        """Wait until the session isn't `busy`. Doesn't yield if that is so already."""
        while self._owed:
            await self._settling.park()

    def _settle(self, *prompts: object) -> None:
        self._owed.difference_update(prompts)
        if self._settling:
            self._settling.unpark_all()


@attrs.frozen
class Preferences:
    """The user's defaults for new sessions, from `-m` and `-e`."""

    model: str | None = None
    effort: str | None = None


@attrs.frozen(slots=False, eq=False, repr=False)
class View:
    preferences: Preferences = Preferences()
    #: The two halves of the handshake. Before it they are blank, with protocol version 0.
    editor: Initialize = attrs.Factory(lambda: Initialize(protocol_version=0))
    agent: InitializeResult = attrs.Factory(lambda: InitializeResult(protocol_version=0))
    #: The version that the editor was told.
    protocol_version: int = 1
    #: How the agent was last started.
    launch: Launch = attrs.Factory(lambda: Launch(()))
    sessions: Mapping[str, Session] = attrs.Factory(dict)
    #: Whether both peers are a recording. If so, leave other programs and shared files alone.
    replaying: bool = False

    def _enter(self, session_id: str) -> Session:
        sessions: dict[str, Session] = vars(self)["sessions"]
        if session_id not in sessions:
            sessions[session_id] = Session(session_id)
        return sessions[session_id]

    def _free(self, session: Session) -> None:
        if self.sessions.get(session.id) is session:
            del vars(self)["sessions"][session.id]
            session._settle(*session._owed)
