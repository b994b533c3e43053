"""`agy acp` approves everything only by a flag, which then holds for all of its sessions.

It also ends a failed turn as if it had succeeded.
"""

import contextlib
import re
from pathlib import PurePath
from typing import Any

import attrs
import trio

from agyproxy import (
    AGENT,
    INVALID_PARAMS,
    AgentMessageChunk,
    AgentThoughtChunk,
    ChangeSetting,
    CloseSession,
    ConfigOption,
    Exit,
    Forward,
    Initialize,
    InitializeResult,
    Launch,
    ListSessions,
    Place,
    Prompt,
    PromptResult,
    Request,
    RpcError,
    Session,
    SettingsAdapter,
    ToolCall,
    dig,
    on,
)
from agyproxy.antigravity import Banner, CliFix, CliReader, is_cli, version_key
from agyproxy.antigravity.tool_guard import is_guarded

FLAG = "--dangerously-skip-permissions"
YOLO = "yolo"
#: The mode that `agy` is in while a session is in `YOLO`.
_BASE = "default"
_CHOICE = {"value": YOLO, "name": "Approve all", "description": "Every tool runs without asking"}
_ANY_SPELLING = r"--?dangerously.skip.permissions(=(1|[tT]|true|TRUE|True))?"
_HTTP_WORKS_SINCE = (1, 5, 3)
_NAMES = ("agy", "antigravity")
_TOO_OLD = (
    "This agy is version {}, and `agy acp` needs 1.5.0. Update it, or start agyproxy with "
    "`--channel stream-json`, which works with it but can't ask before a tool runs."
)
_SWITCHING = "approving everything is a flag of its process"
#: A failed turn ends straight after its banner. If it goes on for longer, `agy` is retrying.
_SECONDS_TO_HOLD_A_BANNER = 1


@attrs.define(eq=False, repr=False)
class _Approval:
    #: Whether the session is in `YOLO`. None until it has a mode of its own.
    approves: bool | None = None


@attrs.define(eq=False, repr=False)
class _Restart:
    asked: bool = False


class AgyCli(CliFix, SettingsAdapter):
    """Offer approve-all as a mode of one session on `agy acp`, and report its failures."""

    place = Place.AGENT - 1
    guard = True

    def __init__(self) -> None:
        #: Whether the running process has the flag.
        self._flagged = False
        #: Whether a stricter session is waiting for that process to go.
        self._retiring = False
        #: Whether the user's own command line has the flag.
        self._by_default = False

    async def launch(self, launch: Launch) -> Launch:
        plain = tuple(
            each
            for each in launch.argv
            if "dangerously" not in each or not re.fullmatch(_ANY_SPELLING, each)
        )
        self._flagged = self._by_default = plain != launch.argv
        if not self.applies():
            return launch
        waiting = [self._takes_flag(each) for each in self.view.sessions.values() if each.turns]
        self._flagged = not self._retiring and all(waiting or [self._by_default])
        self._retiring = False
        return attrs.evolve(launch, argv=(*plain, FLAG) if self._flagged else plain)

    async def exited(self, exit: Exit) -> Exit:
        argv = self.view.launch.argv
        never_answered = not (self.view.agent.name or exit.stopped_because or self.view.replaying)
        if never_answered and "acp" in argv[1:] and PurePath(argv[0]).stem.lower() in _NAMES:
            with trio.move_on_after(5), contextlib.suppress(OSError):
                done = await trio.run_process(
                    [argv[0], "--version"],
                    env=self.view.launch.env,
                    capture_stdout=True,
                    capture_stderr=True,
                    check=False,
                )
                if () < (version := version_key(done.stdout.decode(errors="replace"))) < (1, 5):
                    return attrs.evolve(
                        exit, explanation=_TOO_OLD.format(".".join(map(str, version)))
                    )
        return exit

    def show(self, session: Session, option: ConfigOption) -> list[ConfigOption]:
        if option.category != "mode":
            return [option]
        # `agy` may change the mode itself, as after /plan.
        if session.mode not in (None, _BASE) and self._approves(session):
            self._leave_yolo(session)
        current = YOLO if self._approves(session) else option.current_value
        others = [each for each in option.options or () if each.get("value") != YOLO]
        return [attrs.evolve(option, current_value=current, options=[*others, _CHOICE])]

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        has_http = is_cli(result) and version_key(result.version) >= _HTTP_WORKS_SINCE
        if not has_http or "mcpCapabilities" in result.agent_capabilities:
            return result
        capabilities = {**result.agent_capabilities, "mcpCapabilities": {"http": True}}
        return attrs.evolve(result, agent_capabilities=capabilities)

    @on
    async def change_mode(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
        session, wanted = self.session(request), request.value
        if session.settings.name_of(request) != "mode":
            return await forward(request)
        if wanted != YOLO:
            if (modes := session.settings.values("mode")) and wanted not in modes:
                message = f"Unknown mode {wanted!r}. Choose from: {', '.join([*modes, YOLO])}."
                raise RpcError(message, code=INVALID_PARAMS)
            self._leave_yolo(session)
        result = await forward(request.with_value(_BASE) if wanted == YOLO else request)
        # Even after leaving: a restart on the way has restored the mode that the editor last knew.
        session.state(_Approval).approves = wanted == YOLO
        return result

    @on
    async def ask_for_flag(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        session, restart = self.session(request), self.turn.state(_Restart)
        if self._takes_flag(session) and not self._flagged and not self.turn.cancelled:
            sessions = self.view.sessions.values()
            in_use = any(s.busy or (s.turns and not self._takes_flag(s)) for s in sessions)
            if not (in_use or restart.asked):
                restart.asked = True
                raise self.restart_first(_SWITCHING)
            self.tell(session.id, "agy is busy with a turn that asks first, so this one asks too.")
        return await forward(request)

    @on
    async def report_ending(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        async with self.turn.attempt() as attempt:
            result = await forward(request)
        if attempt.cancelled:
            return result
        reader = attempt.state(CliReader)
        if failure := reader.failure(result.stop_reason):
            self.take(request.session_id)
            raise failure.to_error()
        if reader.denied and result.stop_reason == "end_turn":
            self.tell(request.session_id, "agy ends a turn when a permission is refused.")
        return result

    @on
    def hold_banner(
        self, update: AgentMessageChunk | AgentThoughtChunk | ToolCall
    ) -> AgentMessageChunk | AgentThoughtChunk | ToolCall | None:
        """If the turn fails, its error says the same in plain words."""
        if isinstance(update, Banner):
            self.hold(update, at_most=_SECONDS_TO_HOLD_A_BANNER)
            return None
        self.release(update.session_id)
        return update

    @on
    async def gate(self, request: Request[Any], forward: Forward[Request[Any], Any]) -> Any:
        """The last word on every request, unknown ones included: which process may have it."""
        if not self._flagged or request.toward is not AGENT:
            return await forward(request)
        session_id = dig(request.frame.body, "params", "sessionId")
        concerns_one = session_id is not None or request.method.startswith("session/")
        if concerns_one and not isinstance(request, ListSessions | CloseSession):
            session = self.session(str(session_id))
            prompts = isinstance(request, Prompt)
            if not self._approves(session) or (
                prompts and (self._retiring or not self._takes_flag(session))
            ):
                self._retiring = True
                others = [each for each in self.view.sessions.values() if each is not session]
                if session.turns and any(each.busy for each in others):
                    self.tell(session.id, "Waiting for a turn that approves everything to end.")
                raise self.restart_first(_SWITCHING)
        return await forward(request)

    def _approves(self, session: Session) -> bool:
        approves = session.state(_Approval).approves
        return self._by_default if approves is None else approves

    def _takes_flag(self, session: Session) -> bool:
        """A guard has to be asked, so there agyproxy gives the approvals in place of the flag."""
        return self._approves(session) and not is_guarded(self, session)

    def _leave_yolo(self, session: Session) -> None:
        session.state(_Approval).approves = False
        if self._flagged and session.turn and not session.turn.cancelled:
            self.tell(session.id, "The turn was stopped: it would have gone on approving tools.")
            self.cancel(session.turn)
