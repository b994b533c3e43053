"""The last stage of every chain: it keeps the shared view up to date with the agent."""

from collections.abc import Sequence

import attrs
import trio

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.parts import ConfigOption, ToolCallFields, dig
from agyproxy.acp.requests import (
    Cancel,
    CloseSession,
    DeleteSession,
    Done,
    Initialize,
    InitializeResult,
    OpenSession,
    OpenSessionResult,
    Prompt,
    PromptResult,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    SetModel,
)
from agyproxy.acp.updates import (
    AgentMessageChunk,
    AvailableCommandsUpdate,
    ConfigOptionUpdate,
    CurrentModeUpdate,
    ToolCall,
    ToolCallUpdate,
    ToolUpdate,
    Update,
)
from agyproxy.acp.view import Session, write
from agyproxy.bus import Forward, on

_TOOL_FIELDS = [field.name for field in attrs.fields(ToolCallFields) if field.eq]
#: An agent that never closes its tool calls must not fill our memory.
_MAX_OPEN_TOOL_CALLS = 1000


@attrs.define(eq=False, repr=False)
class _Told:
    cancel: bool = False


class AgentEnd(Middleware):
    def __init__(self) -> None:
        self._opening = 0

    def agent_gone(self) -> None:
        """Nothing that the dead agent was running will finish."""
        for session in self.view.sessions.values():
            for tool_call_id in session.tool_calls:
                self.send(
                    ToolCallUpdate(
                        session_id=session.id, tool_call_id=tool_call_id, status="failed"
                    )
                )
            write(session, tool_calls={})

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        write(self.view, agent=result)
        return result

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        self._opening += 1
        try:
            if request.session_id:
                self.view._enter(request.session_id)
            result = await forward(request)
            session = self.view._enter(request.opened_id(result))
            # What a replay leaves open, or an earlier harness left unanswered, is over.
            write(session, opened_by=request, lost=False)
            if not session.turn:
                write(session, tool_calls={})
            session._settle(*session._owed)
            _note_options(session, result.config_options or ())
            if result.modes:
                write(
                    session, mode=result.modes.current_mode_id, modes=result.modes.available_modes
                )
            if not session.option("model"):
                write(session, model=dig(result.models, "currentModelId"))
            return result
        finally:
            self._opening -= 1
            if not self._opening:
                for session in list(self.view.sessions.values()):
                    if session.opened_by is None and not session.turns:
                        self.view._free(session)

    @on
    async def close(self, request: CloseSession, forward: Forward[CloseSession, Done]) -> Done:
        has_it = self.view.agent.supports("sessionCapabilities", "close")
        if isinstance(request, DeleteSession) or (has_it and not self.session(request).lost):
            return await forward(request)
        return Done()

    @on
    async def set_mode(self, request: SetMode, forward: Forward[SetMode, Done]) -> Done:
        result = await forward(request)
        write(self.session(request), mode=request.mode_id)
        return result

    @on
    async def set_model(self, request: SetModel, forward: Forward[SetModel, Done]) -> Done:
        result = await forward(request)
        write(self.session(request), model=request.model_id)
        return result

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[SetConfigOption, SetConfigOptionResult]
    ) -> SetConfigOptionResult:
        result = await forward(request)
        _note_options(self.session(request), result.config_options)
        return result

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        if turn.cancelled:
            # Its cancel has gone ahead, and found nothing to stop.
            return PromptResult(stop_reason="cancelled")
        session, owed = turn.session, object()
        write(turn, prompts_sent=turn.prompts_sent + 1, heard_at=trio.current_time())
        write(session, turn=turn)
        session._owed.add(owed)
        session.state(_Told).cancel = False
        try:
            return await forward(request)
        finally:
            forward.when_settled(lambda: session._settle(owed))
            if owed in session._owed and not session.state(_Told).cancel:
                self.send(Cancel(session_id=session.id))

    @on
    def note_cancel(self, cancel: Cancel) -> None:
        self.session(cancel).state(_Told).cancel = True

    @on
    def note_update(self, update: Update) -> None:
        session = self.view.sessions.get(update.session_id)
        if session is None:
            if not self._opening:
                return
            # The agent may speak of a new session before it answers with its id.
            session = self.view._enter(update.session_id)
        turn = session.turn
        if turn:
            turn.__dict__["heard_at"] = self._stage.chain.read_at
        if type(update) is AgentMessageChunk:
            if turn and not turn.replied and update.text.strip():
                write(turn, replied=True)
        elif isinstance(update, ToolUpdate):
            _note_tool_call(session, update)
        elif isinstance(update, AvailableCommandsUpdate):
            write(session, commands=update.available_commands)
        elif isinstance(update, ConfigOptionUpdate):
            _note_options(session, update.config_options)
        elif isinstance(update, CurrentModeUpdate):
            write(session, mode=update.current_mode_id)


def _note_options(session: Session, options: Sequence[ConfigOption]) -> None:
    write(session, options=options)
    for category in ("mode", "model"):
        if option := session.option(category):
            write(session, **{category: option.current_value})


def _note_tool_call(session: Session, update: ToolUpdate) -> None:
    calls: dict[str, ToolCallFields] = vars(session)["tool_calls"]
    known = calls.get(update.tool_call_id)
    announced = isinstance(update, ToolCall)
    if announced and session.turn:
        write(session.turn, tool_call_count=session.turn.tool_call_count + 1)
    if update.finished:
        calls.pop(update.tool_call_id, None)
    elif known or announced:
        said = {name: getattr(update, name) for name in _TOOL_FIELDS}
        said = {name: value for name, value in said.items() if value not in (None, {})}
        calls[update.tool_call_id] = (
            attrs.evolve(known, **said) if known else ToolCallFields(**said)
        )
        if len(calls) > _MAX_OPEN_TOOL_CALLS:
            del calls[next(iter(calls))]
