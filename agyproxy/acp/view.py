"""The shared view of the agent, the editor and their sessions.

It shows what the agent was told and what it said, before any middleware has rewritten that for
the editor. Only the core's own stages write to it.
"""

from collections.abc import Sequence

import attrs
import trio

from agyproxy.acp.attempts import Attempt
from agyproxy.acp.parts import AvailableCommand, ConfigOption, Mode, ToolCallFields
from agyproxy.acp.requests import Initialize, InitializeResult, OpenSession
from agyproxy.acp.settings import SessionSettings
from agyproxy.acp.state import Stateful
from agyproxy.acp.turns import Turn
from agyproxy.transports.launch import Launch


@attrs.define(eq=False, repr=False)
class Session(Stateful):
    """One conversation. The object lasts from its opening to its closing, across restarts."""

    id: str
    #: The request that last opened it, as the agent got it. None if that wasn't seen.
    opened_by: OpenSession | None = None
    settings: SessionSettings = attrs.Factory(SessionSettings)
    commands: Sequence[AvailableCommand] = ()
    #: The tool calls that haven't finished, each with its updates merged.
    tool_calls: dict[str, ToolCallFields] = attrs.Factory(dict)
    #: The unanswered turns, oldest first.
    turns: Sequence[Turn] = ()
    #: The unanswered turn that the agent was last prompted for.
    turn: Turn | None = None
    #: The attempts that the agent has yet to answer, abandoned ones too, oldest first.
    attempts: Sequence[Attempt] = ()
    #: The last of those.
    attempt: Attempt | None = None
    #: Whether it has to be restored before its next use.
    lost: bool = False
    #: How many requests for a file or a terminal the editor has yet to answer.
    _editor_requests: int = attrs.field(default=0, init=False)
    _settling: trio.lowlevel.ParkingLot = attrs.field(factory=trio.lowlevel.ParkingLot, init=False)

    @property
    def cwd(self) -> str | None:
        return self.opened_by.cwd if self.opened_by else None

    @property
    def mode(self) -> str | None:
        return self.settings.mode

    @property
    def modes(self) -> Sequence[Mode]:
        return self.settings.modes

    @property
    def model(self) -> str | None:
        return self.settings.model

    @property
    def options(self) -> Sequence[ConfigOption]:
        return self.settings.options

    def option(self, category: str) -> ConfigOption | None:
        """The first option of a category, such as "thought_level"."""
        return self.settings.option(category)

    @property
    def busy(self) -> bool:
        """Whether the agent owes the answer to a prompt, even one that nobody waits for."""
        return bool(self.attempts)

    @property
    def _waits_for_editor(self) -> bool:
        return bool(self._editor_requests or any(each.dialogs for each in self.attempts))

    async def settled(self) -> None:
        """Wait until the session isn't `busy`. Doesn't yield if that is so already."""
        while self.attempts:
            await self._settling.park()

    def _settle(self, *answered: Attempt) -> None:
        self.attempts = [each for each in self.attempts if each not in answered]
        self.attempt = self.attempts[-1] if self.attempts else None
        if self._settling:
            self._settling.unpark_all()


@attrs.frozen
class Preferences:
    """The user's defaults for new sessions, from `-m` and `-e`."""

    model: str | None = None
    effort: str | None = None


@attrs.define(eq=False, repr=False)
class View:
    """What all middleware of one proxy knows in common."""

    preferences: Preferences = Preferences()
    #: The two halves of the handshake. Before it they are blank, with protocol version 0.
    editor: Initialize = attrs.Factory(lambda: Initialize(protocol_version=0))
    agent: InitializeResult = attrs.Factory(lambda: InitializeResult(protocol_version=0))
    #: The version that the editor was told.
    protocol_version: int = 1
    #: How the agent was last started.
    launch: Launch = attrs.Factory(lambda: Launch(()))
    sessions: dict[str, Session] = attrs.Factory(dict)
    #: Whether both peers are a recording. If so, leave other programs and shared files alone.
    replaying: bool = False
    #: Sessions that were closed while the agent still owed them an answer.
    _closed: dict[str, Session] = attrs.field(factory=dict, init=False)

    @property
    def attempts(self) -> list[Attempt]:
        """The attempts that the agent has yet to answer, in all sessions, closed ones too."""
        sessions = (*self.sessions.values(), *self._closed.values())
        return [attempt for session in sessions for attempt in session.attempts]

    def _enter(self, session_id: str) -> Session:
        if session_id not in self.sessions:
            self.sessions[session_id] = Session(session_id)
        return self.sessions[session_id]

    def _free(self, session: Session) -> None:
        if self.sessions.get(session.id) is session:
            del self.sessions[session.id]
            if session.attempts:
                self._closed[session.id] = session

    def _settle(self, session: Session, *answered: Attempt) -> None:
        session._settle(*answered)
        if self._closed and not session.attempts and self._closed.get(session.id) is session:
            del self._closed[session.id]
