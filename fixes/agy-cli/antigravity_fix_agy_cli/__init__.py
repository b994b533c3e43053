"""`agy acp` approves everything only by a flag, which then holds for all of its sessions."""

import re
from collections.abc import Sequence
from typing import Any

import attrs

from agyproxy import (
    AGENT,
    INVALID_PARAMS,
    AgentMessageChunk,
    CloseSession,
    ConfigOption,
    ConfigOptionUpdate,
    CurrentModeUpdate,
    Done,
    Forward,
    Initialize,
    InitializeResult,
    Launch,
    ListSessions,
    Middleware,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    Request,
    RequestPermission,
    RpcError,
    Session,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    ToolCall,
    dig,
    on,
)
from agyproxy.antigravity import is_cli
from antigravity_fix_agy_cli import endings
from antigravity_fix_agy_cli.modes import BASE, YOLO, current_mode, with_yolo, with_yolo_option

FLAG = "--dangerously-skip-permissions"
_ANY_SPELLING = r"--?dangerously.skip.permissions(=(1|[tT]|true|TRUE|True))?"
_HTTP_WORKS_SINCE = (1, 5, 3)
_SWITCHING = "approving everything is a flag of its process"


@attrs.define(eq=False, repr=False)
class _Wish:
    #: Whether the session is in the mode `yolo`. None until it has a mode of its own.
    approves: bool | None = None


@attrs.define(eq=False, repr=False)
class _Progress:
    restarted: bool = False
    #: Whether the last thing to happen was that the user refused a permission.
    refused: bool = False
    #: The reply since the last tool call.
    text: list[str] = attrs.Factory(list)


class AgyCli(Middleware):
    """Offer approve-all as a mode on `agy acp`, and keep it away from every other session."""

    place = Place.AGENT
    guard = True

    def __init__(self) -> None:
        #: Whether the running process has the flag.
        self._flagged = False
        #: Whether a stricter session is waiting for that process to go.
        self._retiring = False
        #: Whether the user's own command line has the flag.
        self._by_default = False

    def applies(self) -> bool:
        return is_cli(self.view.agent)

    async def launch(self, launch: Launch) -> Launch:
        plain = tuple(
            each
            for each in launch.argv
            if "dangerously" not in each or not re.fullmatch(_ANY_SPELLING, each)
        )
        self._flagged = self._by_default = plain != launch.argv
        if not self.applies():
            return launch
        waiting = [self._approves(each) for each in self.view.sessions.values() if each.turns]
        self._flagged = not self._retiring and all(waiting or [self._by_default])
        self._retiring = False
        return attrs.evolve(launch, argv=(*plain, FLAG) if self._flagged else plain)

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        if not is_cli(result) or "mcpCapabilities" in result.agent_capabilities:
            return result
        if tuple(map(int, re.findall(r"\d{1,9}", result.version)[:3])) < _HTTP_WORKS_SINCE:
            return result
        capabilities = {**result.agent_capabilities, "mcpCapabilities": {"http": True}}
        return attrs.evolve(result, agent_capabilities=capabilities)

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        session, modes = self.session(request.opened_id(result)), result.modes
        self._agent_is_in(session, modes.current_mode_id if modes else session.mode)
        return attrs.evolve(
            result,
            modes=modes and with_yolo(modes, self._approves(session)),
            config_options=result.config_options and self._options(session, result.config_options),
        )

    @on
    async def set_mode(self, request: SetMode, forward: Forward[SetMode, Done]) -> Done:
        wanted = request.mode_id
        sent = attrs.evolve(request, mode_id=BASE) if wanted == YOLO else request
        result: Done = await self._change_mode(self.session(request), wanted, sent, forward)
        return result

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[SetConfigOption, SetConfigOptionResult]
    ) -> SetConfigOptionResult:
        session = self.session(request)
        mode = session.option("mode")
        result: SetConfigOptionResult
        if request.config_id == (mode.id if mode else "mode"):
            sent = attrs.evolve(request, value=BASE) if request.value == YOLO else request
            result = await self._change_mode(session, request.value, sent, forward)
        else:
            result = await forward(request)
        return attrs.evolve(result, config_options=self._options(session, result.config_options))

    @on
    def mode_changed(self, update: CurrentModeUpdate) -> CurrentModeUpdate:
        session = self.session(update)
        self._agent_is_in(session, update.current_mode_id)
        return attrs.evolve(update, current_mode_id=YOLO) if self._approves(session) else update

    @on
    def options_changed(self, update: ConfigOptionUpdate) -> ConfigOptionUpdate:
        session = self.session(update)
        self._agent_is_in(session, current_mode(update.config_options))
        return attrs.evolve(update, config_options=self._options(session, update.config_options))

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session, progress = self.session(request), self.turn.state(_Progress)
        if self._approves(session) and not self._flagged and not self.turn.cancelled:
            sessions = self.view.sessions.values()
            in_use = any(s.busy or (s.turns and not self._approves(s)) for s in sessions)
            if not (in_use or progress.restarted):
                progress.restarted = True
                raise self.restart_first(_SWITCHING)
            self.tell(session.id, "agy is busy with a turn that asks first, so this one asks too.")
        progress.refused, progress.text = False, []
        result = await forward(request)
        if result.stop_reason == "end_turn" and not self.turn.cancelled:
            if failure := endings.failure("".join(progress.text), request.text):
                raise failure
            if progress.refused:
                self.tell(session.id, "agy ends a turn when a permission is refused.")
        return result

    @on
    async def gate(self, request: Request[Any], forward: Forward[Request[Any], Any]) -> Any:
        """The last word on every request, unknown ones included: which process may have it."""
        if not self._flagged or request.toward is not AGENT:
            return await forward(request)
        session_id = dig(request.frame.body, "params", "sessionId")
        concerns_one = session_id is not None or request.method.startswith("session/")
        if concerns_one and not isinstance(request, ListSessions | CloseSession):
            session = self.session(str(session_id))
            if not self._approves(session) or (self._retiring and isinstance(request, Prompt)):
                self._retiring = True
                others = [each for each in self.view.sessions.values() if each is not session]
                if session.turns and any(each.busy for each in others):
                    self.tell(session.id, "Waiting for a turn that approves everything to end.")
                raise self.restart_first(_SWITCHING)
        return await forward(request)

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        result = await forward(request)
        if turn := self.session(request).turn:
            turn.state(_Progress).refused = not request.allowed_by(result)
        return result

    @on
    def work_goes_on(self, update: AgentMessageChunk | ToolCall) -> None:
        if turn := self.session(update).turn:
            progress = turn.state(_Progress)
            progress.refused = False
            if isinstance(update, ToolCall):
                progress.text = []
            else:
                progress.text.append(update.text)

    def _approves(self, session: Session) -> bool:
        approves = session.state(_Wish).approves
        return self._by_default if approves is None else approves

    def _options(self, session: Session, options: Sequence[ConfigOption]) -> list[ConfigOption]:
        return with_yolo_option(options, self._approves(session))

    async def _change_mode(
        self, session: Session, wanted: object, request: Request[Any], forward: Forward[Any, Any]
    ) -> Any:
        if wanted == YOLO:
            result = await forward(request)
            session.state(_Wish).approves = True
            return result
        if session.modes and wanted not in [mode.id for mode in session.modes]:
            known = ", ".join([*(mode.id for mode in session.modes), YOLO])
            raise RpcError(f"Unknown mode {wanted!r}. Choose from: {known}.", code=INVALID_PARAMS)
        self._leave_yolo(session)
        result = await forward(request)
        # A restart on the way has restored the mode that the editor last knew.
        session.state(_Wish).approves = False
        return result

    def _agent_is_in(self, session: Session, mode: object) -> None:
        """`agy` may change the mode itself, as after /plan."""
        if mode not in (None, BASE) and self._approves(session):
            self._leave_yolo(session)

    def _leave_yolo(self, session: Session) -> None:
        session.state(_Wish).approves = False
        if self._flagged and session.turn and not session.turn.cancelled:
            self.tell(session.id, "The turn was stopped: it would have gone on approving tools.")
            self.cancel(session.turn)
