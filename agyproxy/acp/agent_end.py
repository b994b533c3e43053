"""The last stage of every chain: it keeps the shared view up to date with the agent."""

from typing import Any

import attrs
import trio

from agyproxy.acp.attempts import Attempt
from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.parts import ToolCallFields
from agyproxy.acp.requests import (
    Cancel,
    CloseSession,
    CreateTerminal,
    DeleteSession,
    Done,
    Initialize,
    InitializeResult,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    Prompt,
    PromptResult,
    ReadTextFile,
    RequestPermission,
    WriteTextFile,
)
from agyproxy.acp.updates import (
    AgentMessageChunk,
    AvailableCommandsUpdate,
    ToolCall,
    ToolCallUpdate,
    ToolUpdate,
    Update,
)
from agyproxy.acp.view import Session
from agyproxy.bus import REQUEST_CANCELLED, Forward, RpcError, on

_TOOL_FIELDS = [field.name for field in attrs.fields(ToolCallFields) if field.eq]
#: An agent that never closes its tool calls must not fill our memory.
_MAX_OPEN_TOOL_CALLS = 1000


class AgentEnd(CoreStage):
    def __init__(self) -> None:
        self._opening = 0

    async def start(self) -> None:
        self.clock._after_pause.append(self._excuse_silence)

    def _excuse_silence(self, seconds: float) -> None:
        now, attempts = trio.current_time(), self.view.attempts
        for attempt in attempts:
            attempt.heard_at = min(attempt.heard_at + seconds, now)
        for turn in {attempt.turn for attempt in attempts}:
            turn.heard_at = min(turn.heard_at + seconds, now)

    def agent_gone(self) -> None:
        """Nothing that the dead agent was running will finish."""
        for session in self.view.sessions.values():
            for tool_call_id in session.tool_calls:
                self.send(
                    ToolCallUpdate(
                        session_id=session.id, tool_call_id=tool_call_id, status="failed"
                    )
                )
            session.tool_calls = {}

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        self.view.agent = result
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
            session.opened_by, session.lost = request, False
            if not session.turn:
                session.tool_calls = {}
            # An attempt that a turn still waits for stays, so that a cancel can reach it.
            session._settle(*(each for each in session.attempts if each.abandoned))
            if closed := self.view._closed.get(session.id):
                self.view._settle(closed, *closed.attempts)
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
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        session, attempt = turn.session, turn.attempt()
        if attempt.cancelled:
            # Its cancel has gone ahead, and found nothing to stop.
            return PromptResult(stop_reason="cancelled")
        self._supervisor.forget_earlier_log()
        _note_sent(attempt, request)
        try:
            return await forward(request)
        finally:
            attempt._end()
            forward.when_settled(lambda: self.view._settle(session, attempt))
            if attempt in session.attempts:
                attempt.abandoned = True
                if not attempt.cancelled:
                    self.send(Cancel(session_id=session.id))
                    attempt._cancel()
                attempt._withdraw_dialogs()

    @on
    def note_cancel(self, cancel: Cancel) -> None:
        for attempt in self.session(cancel).attempts:
            attempt._cancel()

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        result, attempt = PermissionResult.cancelled(), self.session(request).attempt
        if self._was_stopped(request.session_id):
            return result
        if attempt is None:
            return await forward(request)
        with trio.CancelScope() as scope:
            attempt._dialogs[scope] = request
            try:
                result = await forward(request)
            finally:
                del attempt._dialogs[scope]
                attempt.heard_at = trio.current_time()
                attempt.denied |= not request.allowed_by(result)
        return result

    @on
    async def use_editor(
        self, request: ReadTextFile | WriteTextFile | CreateTerminal, forward: Forward[Any, Any]
    ) -> Any:
        session = self.session(request)
        if not isinstance(request, ReadTextFile) and self._was_stopped(session.id):
            raise RpcError("This turn was stopped.", code=REQUEST_CANCELLED)
        session._editor_requests += 1
        try:
            return await forward(request)
        finally:
            session._editor_requests -= 1

    def _was_stopped(self, session_id: str) -> bool:
        """Whether the agent works on although, for the editor, that work is over or unknown."""
        if attempt := self.session(session_id).attempt:
            return bool(attempt.stopped or attempt.abandoned)
        return session_id in self.view._closed

    @on
    def note_update(self, update: Update) -> None:
        session = self.view.sessions.get(update.session_id)
        if session is None:
            if not self._opening:
                return
            # The agent may speak of a new session before it answers with its id.
            session = self.view._enter(update.session_id)
        turn, attempt = session.turn, session.attempt
        if turn:
            turn.heard_at = self._stage.chain.read_at
        if attempt:
            attempt.heard_at = self._stage.chain.read_at
        if type(update) is AgentMessageChunk:
            for work in (turn, attempt):
                if work and not work.replied and update.text.strip():
                    work.replied = True
        elif isinstance(update, ToolUpdate):
            _note_tool_call(session, update)
        elif isinstance(update, AvailableCommandsUpdate):
            session.commands = update.available_commands


def _note_sent(attempt: Attempt, request: Prompt) -> None:
    turn, session = attempt.turn, attempt.turn.session
    attempt.request, attempt.sent = request, True
    attempt.heard_at = turn.heard_at = trio.current_time()
    turn.attempts, turn._next_attempt = (*turn.attempts, attempt), None
    turn.prompts_sent += 1
    session.turn, session.attempt, session.attempts = turn, attempt, (*session.attempts, attempt)


def _note_tool_call(session: Session, update: ToolUpdate) -> None:
    calls = session.tool_calls
    known = calls.get(update.tool_call_id)
    announced = isinstance(update, ToolCall)
    for work in (session.turn, session.attempt):
        if announced and work:
            work.tool_call_count += 1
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
