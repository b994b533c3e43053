"""The stages that keep a session's settings, and tell the editor of changes that it didn't make.

Such news starts at the agent's end, in the agent's ids. So each middleware translates it on the
way, as it would the agent's own updates, and recovery learns what to restore.
"""

import contextlib
import contextvars
from collections.abc import Collection, Iterator
from typing import Any

import attrs

from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.requests import ChangeSetting, OpenSession, OpenSessionResult
from agyproxy.acp.settings import LEVEL, MODE, MODEL, SessionSettings
from agyproxy.acp.settings_adapter import settings_shown_to
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.acp.view import Session
from agyproxy.bus import JSON, Forward, on


@attrs.define(eq=False, repr=False)
class _Collector:
    #: None for a session that is being made.
    session_id: str | None
    #: The envelope of the editor's own change, which copies of that request share.
    editors_own: JSON | None
    names: set[str] = attrs.Factory(set)
    #: A task that is started in the block inherits the collector, and may outlive it.
    ended: bool = False


_collector = contextvars.ContextVar[_Collector]("changed settings")


@contextlib.contextmanager
def collecting_changes(
    session_id: str | None, editors_own: JSON | None = None
) -> Iterator[set[str]]:
    """Gather the names of the settings that middleware changes, and don't tell the editor."""
    collector = _Collector(session_id, editors_own)
    token = _collector.set(collector)
    try:
        yield collector.names
    finally:
        collector.ended = True
        _collector.reset(token)


@attrs.define(eq=False, repr=False)
class _Spellings:
    """How the editor was offered the session's settings."""

    options: bool = False
    mode_only_as_option: bool = False


class EditorSettings(CoreStage):
    """Puts the news of a change behind the answer to the editor's request that led to it.

    Editors drop updates for a session that they don't know yet, and an answer would overwrite them.
    """

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        with collecting_changes(request.session_id) as changed:
            result = await forward(request)
        session, told = self.session(request.opened_id(result)), SessionSettings.listed_in(result)
        spellings = session.state(_Spellings)
        spellings.options = bool(told.options)
        spellings.mode_only_as_option = bool(told.option(MODE) and not result.modes)
        if changed:
            now = settings_shown_to(self, session)
            if any(told.value(name) != now.value(name) for name in {*changed, LEVEL}):
                forward.afterwards(lambda: self._announce(session, changed))
        return result

    @on
    async def change(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
        session = self.session(request)
        with collecting_changes(session.id, request.envelope) as changed:
            forward.afterwards(lambda: self._announce(session, changed))
            result = await forward(request)
        changed_mode = MODE in changed and session.settings.name_of(request) == MODE
        if changed_mode and request.value not in settings_shown_to(self, session).values(MODE):
            # It is a middleware's own mode, and the agent's mode beneath it is no news.
            changed.remove(MODE)
        return result

    def _announce(self, session: Session, names: Collection[str]) -> None:
        for stage in self._supervisor.chain if names else ():
            if isinstance(stage, AgentSettings):
                stage.announce(session, names)


class AgentSettings(CoreStage):
    """Writes `session.settings`."""

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        self.session(request.opened_id(result)).settings._note_opening(result)
        return result

    @on
    async def change(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
        result = await forward(request)
        session = self.session(request)
        session.settings._note_change(request, result)
        name, collector = session.settings.name_of(request), _collector.get(None)
        if collector is None or collector.ended or collector.session_id not in (None, session.id):
            forward.afterwards(lambda: self.announce(session, [name]))
        elif request.envelope is not collector.editors_own:
            collector.names.add(name)
        return result

    @on
    def note_update(self, update: CurrentModeUpdate | ConfigOptionUpdate) -> None:
        self.session(update).settings._note_update(update)

    def announce(self, session: Session, names: Collection[str]) -> None:
        spellings = session.state(_Spellings)
        if spellings.options and any(session.option(n) or n not in (MODE, MODEL) for n in names):
            self.send(ConfigOptionUpdate(session_id=session.id, config_options=session.options))
        if MODE in names and session.mode and not spellings.mode_only_as_option:
            self.send(CurrentModeUpdate(session_id=session.id, current_mode_id=session.mode))
