"""The first stage of every chain: where turns begin, and where notices take their form."""

import logging
from collections.abc import Callable

import trio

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
from agyproxy.acp.updates import AgentMessageChunk, Notice, UserMessageChunk
from agyproxy.bus import Forward, RpcError, on

#: What starts a line that agyproxy itself writes into the chat.
MARK = "> **agyproxy:** "

_SECONDS_TO_END_TURNS = 5


def as_chat(notice: Notice) -> AgentMessageChunk:
    """A notice, for an editor that has none."""
    lines = "\n".join(filter(None, [notice.title, notice.description])).splitlines()
    text = "\n\n" + MARK + "\n> ".join(lines) + "\n\n"
    return AgentMessageChunk(session_id=notice.session_id, text=text)


class EditorEnd(CoreStage):
    def __init__(self, after_handshake: Callable[[], None]) -> None:
        self._after_handshake = after_handshake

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
        with taking_turn(self.view._enter(request.session_id), request, self) as turn:
            try:
                return await forward(request)
            except RpcError:
                if turn.session.opened_by is None and len(turn.session.turns) == 1:
                    self.view._free(turn.session)
                raise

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
    def show_notice(self, notice: Notice) -> Notice | AgentMessageChunk:
        if notice.envelope or self.view.editor.supports("session", "notices"):
            return notice
        return as_chat(notice)

    @on
    def hide_notes(self, chunk: UserMessageChunk) -> UserMessageChunk | None:
        text = without_notes(chunk.text)
        return chunk.with_text(text) if text or not chunk.text else None
