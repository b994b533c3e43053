"""Antigravity's threads have no title and no message ids, and editors garble or lose its errors."""

from typing import Any

from agyproxy import (
    INVALID_PARAMS,
    AgentMessageChunk,
    AgentThoughtChunk,
    Authenticate,
    ChangeSetting,
    CommandReply,
    ContentBlock,
    Forward,
    Initialize,
    Middleware,
    NewSession,
    Notice,
    OpenSession,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    ResumeSession,
    RpcError,
    SessionInfoUpdate,
    ShownReply,
    TextChunk,
    ToolCall,
    UserMessageChunk,
    as_chat,
    on,
    without_notes,
)
from agyproxy.antigravity import is_antigravity, is_engine
from agyproxy.antigravity.conversation.titles import title_of
from antigravity_fix_threads.errors import readable
from antigravity_fix_threads.messages import Messages

_Other = Initialize | Authenticate | ChangeSetting[Any]


class _Title:
    wanted = False


class Threads(Middleware):
    """Give a thread a title and message ids, and make its errors read well in every editor."""

    place = Place.EDITOR + 1
    # Where a message ends is settled only once these have moved its text and the tool calls.
    # The reply of `status` needs an id too.
    before = ("text", "ordering", "tool-calls", "status")
    chunks_kept_apart = ()

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        session = turn.session
        try:
            if all(map(_is_blank, request.prompt)):
                raise RpcError("The message is empty, so it was not sent.", code=INVALID_PARAMS)
            if session.state(_Title).wanted:
                self._give_title(request)
            return await forward(request)
        except RpcError as error:
            shown = readable(error, self.view.editor)
            if session.turn in (None, turn):
                self._leave_in_thread(shown)
            raise shown from None
        finally:
            if session.turn in (None, turn):
                session.state(Messages).end()

    def _give_title(self, request: Prompt) -> None:
        session = self.session(request)
        # The agent's own command, such as /usage, says nothing of what the thread is about.
        if any(request.text.strip() == f"/{each.name}" for each in session.commands):
            return
        if title := title_of(request.text):
            session.state(_Title).wanted = False
            self.send(SessionInfoUpdate(session_id=session.id, title=title))

    def _leave_in_thread(self, error: RpcError) -> None:
        session = self.turn.session
        if ending := session.state(ShownReply).ending():
            self.send(self.identify(AgentMessageChunk(session_id=session.id, text=ending)))
        if self.view.editor.habits.forgets_errors:
            self.send(as_chat(Notice(session_id=session.id, severity="error", title=error.message)))

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        try:
            result = await forward(request)
        except RpcError as error:
            raise readable(error, self.view.editor) from None
        session = self.session(request.opened_id(result))
        messages = session.state(Messages)
        # A resume replays nothing, so it doesn't show whether the thread has been used.
        unused = isinstance(request, NewSession) or not (
            isinstance(request, ResumeSession) or messages.count
        )
        session.state(_Title).wanted = unused and not is_engine(self.view.agent)
        if not session.turn:
            messages.end()
        return result

    @on
    async def other(self, request: _Other, forward: Forward[_Other, Any]) -> Any:
        try:
            return await forward(request)
        except RpcError as error:
            # Before the handshake, only an error of agyproxy's own is known to be ours to change.
            if error.frame and isinstance(request, Initialize):
                raise
            raise readable(error, self.view.editor) from None

    @on
    def identify(self, chunk: AgentMessageChunk | AgentThoughtChunk) -> TextChunk:
        session = self.session(chunk)
        messages = session.state(Messages)
        # During a turn it waits for a gap in the reply, whose message goes on meanwhile.
        if not isinstance(chunk, CommandReply) or session.turn:
            return messages.identify(chunk)
        # Its prompt passes no middleware, so no end of a turn sets it apart.
        messages.end()
        reply = messages.identify(chunk)
        messages.end()
        return reply

    @on
    def replayed_prompt(self, chunk: UserMessageChunk) -> list[TextChunk]:
        messages = self.session(chunk).state(Messages)
        if not without_notes(chunk.text):
            return [chunk]
        # Google's programs replay each prompt as one chunk.
        another = chunk.message_id is None or chunk.message_id != messages.id
        unanswered = another and messages.tag == chunk.tag
        messages.end()
        chunks = [messages.identify(chunk)]
        if unanswered and self.view.editor.habits.joins_user_messages:
            notice = Notice(session_id=chunk.session_id, severity="info", title="No reply.")
            chunks.insert(0, as_chat(notice))
        return chunks

    @on
    def tool_call(self, call: ToolCall) -> None:
        self.session(call).state(Messages).end()


def _is_blank(block: ContentBlock) -> bool:
    return block.type == "text" and not (block.text or "").strip()
