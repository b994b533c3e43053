"""The first stage of every chain: where turns begin, and where notices take their form."""

import logging
from collections.abc import Callable

import trio

from agyproxy.acp.asides import Asides
from agyproxy.acp.commands import CommandReply
from agyproxy.acp.installation import CHANGED, Installation
from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.notes import without_notes
from agyproxy.acp.requests import (
    Cancel,
    CloseSession,
    DeleteSession,
    Done,
    Initialize,
    InitializeResult,
    Prompt,
    PromptResult,
)
from agyproxy.acp.turns import taking_turn
from agyproxy.acp.updates import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Notice,
    ToolCall,
    UserMessageChunk,
)
from agyproxy.bus import Forward, RpcError, on

#: What starts a line that agyproxy itself writes into the chat.
MARK = "> **agyproxy:** "

_SECONDS_TO_END_TURNS = 5


def as_chat(notice: Notice) -> AgentMessageChunk:
    """A notice as a marked paragraph of the chat, where it stays."""
    lines = "\n".join(filter(None, [notice.title, notice.description])).splitlines()
    text = "\n\n" + MARK + "\n> ".join(lines) + "\n\n"
    return AgentMessageChunk(session_id=notice.session_id, text=text)


class EditorEnd(CoreStage):
    def __init__(self, after_handshake: Callable[[], None]) -> None:
        self._after_handshake = after_handshake
        #: For each session with an unanswered turn.
        self._asides: dict[str, Asides] = {}

    async def start(self) -> None:
        self._installation = Installation(self._supervisor.chain)

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        self.view.editor = request
        result = await forward(request)
        self.view.protocol_version = result.protocol_version
        if result.protocol_version != 1:
            logging.getLogger("agyproxy").warning(
                "The agent answered in ACP version %d, and agyproxy knows only version 1. Messages "
                "pass, but no fix applies, and sessions are not restored if the agent restarts.",
                result.protocol_version,
            )
        self._after_handshake()
        return result

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.view._enter(request.session_id)
        if session.id not in self._asides:
            self._asides[session.id] = Asides(self, session)
        asides = self._asides[session.id]
        with taking_turn(session, request, self) as turn:
            try:
                result = await forward(request)
                if request.command and not turn.prompts_sent and session.turn:
                    await asides.wait_until_shown()
                return result
            except RpcError:
                if session.opened_by is None and len(session.turns) == 1:
                    self.view._free(session)
                raise
            finally:
                # After every turn, since each one may have gone without a fix.
                if self._stage.chain.has_faults and self._installation.has_changed():
                    notice = Notice(session_id=session.id, severity="error", title=CHANGED)
                    if shown := self.show_notice(notice):
                        self.send(shown)
                if turn.prompts_sent or len(session.turns) == 1:
                    asides.end_message()
                if len(session.turns) == 1:
                    self._asides.pop(session.id, None)

    @on
    def mark_cancelled(self, cancel: Cancel) -> None:
        for turn in self.session(cancel).turns:
            turn._cancel()

    @on
    async def close(self, request: CloseSession, forward: Forward[CloseSession, Done]) -> Done:
        session = self.session(request)
        deleting = isinstance(request, DeleteSession)
        if not deleting:
            await self._end_turns(request)
        result = await forward(request)
        self.view._free(session)
        self._supervisor.session_closed(session, deleting)
        return result

    async def _end_turns(self, request: CloseSession) -> None:
        turns = self.session(request).turns
        if self.view.agent.supports("sessionCapabilities", "close"):
            # The agent stops its own work. This is for the prompts that it hasn't got yet.
            for turn in turns:
                turn._cancel()
            return
        for turn in turns:
            self.cancel(turn)
        with trio.move_on_after(_SECONDS_TO_END_TURNS):
            for turn in turns:
                await turn.finished()

    @on
    def show_notice(self, notice: Notice) -> Notice | AgentMessageChunk | None:
        if notice.envelope or self.view.editor.supports("session", "notices"):
            return notice
        return self._aside(as_chat(notice))

    def _aside(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        if chunk.session_id not in self._asides:
            return chunk
        self._asides[chunk.session_id].add(chunk)
        return None

    @on
    def follow_reply(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        if isinstance(chunk, CommandReply):
            return self._aside(chunk)
        asides = self._asides.get(chunk.session_id)
        return asides.text(chunk) if asides else chunk

    @on
    def end_message(self, update: AgentThoughtChunk | ToolCall) -> None:
        if asides := self._asides.get(update.session_id):
            asides.end_message()

    @on
    def hide_notes(self, chunk: UserMessageChunk) -> UserMessageChunk | None:
        text = without_notes(chunk.text)
        return chunk.with_text(text) if text or not chunk.text else None
