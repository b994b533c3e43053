"""The kernel sends some updates at moments when an editor can't show them properly."""

import attrs

from agyproxy import (
    AgentMessageChunk,
    Forward,
    Notification,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    Session,
    Timer,
    ToolCall,
    ToolUpdate,
    Update,
    dig,
    on,
    option,
)
from agyproxy.antigravity import KernelFix, phrases

_SECONDS_TO_HOLD_EARLY_UPDATES = 30
_BETWEEN_SENTENCES = ("\n", ". ", "! ", "? ", "\u3002", "\uff01", "\uff1f")


@attrs.define(eq=False, repr=False)
class _Sentence:
    """Where a turn's text stands. Only a subagent's calls can come in the middle of a sentence."""

    has_subagent: bool = False
    last_text: str = "\n"
    message_id: str | None = None
    pause: Timer | None = None
    #: Not kept by `hold`, which would release them when a subagent reads through the editor.
    waiting: list[ToolUpdate] = attrs.Factory(list)
    deadline: Timer | None = None

    def take_waiting(self) -> list[ToolUpdate]:
        if self.deadline:
            self.deadline.cancel()
        waiting, self.waiting, self.deadline = self.waiting, [], None
        return waiting


class Ordering(KernelFix):
    """Send early updates after the new session's id, and keep tool calls out of sentences."""

    place = Place.EDITOR + 1

    @attrs.frozen
    class Options:
        pause: float = option(0.25, "Seconds without text after which a sentence counts as over")
        max_hold: float = option(1.5, "The longest that a tool call waits for a sentence, seconds")

    options: Options

    def __init__(self) -> None:
        self._being_created = 0
        self._known_to_editor: set[str] = set()
        self._early: set[str] = set()

    def closed(self, session: Session) -> None:
        self._known_to_editor.discard(session.id)

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        if request.session_id:
            self._announce(request.session_id)
            return await forward(request)
        self._being_created += 1
        forward.afterwards(self._one_less_being_created)
        result = await forward(request)
        forward.afterwards(lambda: self._announce(request.opened_id(result)))
        return result

    def _announce(self, session_id: str) -> None:
        self._known_to_editor.add(session_id)
        self._early.discard(session_id)
        self.release(session_id)

    def _one_less_being_created(self) -> None:
        self._being_created -= 1
        while self._early and not self._being_created:
            self.release(self._early.pop())

    @on
    def update(self, update: Update) -> Update | list[Notification] | None:
        session = self.session(update)
        if turn := session.turn:
            sentence = turn.state(_Sentence)
            if isinstance(update, ToolUpdate):
                return self._tool(update, sentence)
            if sentence.has_subagent and isinstance(update, AgentMessageChunk) and update.text:
                return self._text(update, sentence)
        elif self._being_created and session.id not in self._known_to_editor:
            self._early.add(session.id)
            self.hold(update, at_most=_SECONDS_TO_HOLD_EARLY_UPDATES)
            return None
        return update

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        try:
            return await forward(request)
        finally:
            if self.turn.tool_call_count:
                self._send_waiting(self.turn.state(_Sentence))

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        if turn := self.session(request).turn:
            self._send_waiting(turn.state(_Sentence))
        return await forward(request)

    def _tool(self, update: ToolUpdate, sentence: _Sentence) -> Update | None:
        interrupts = isinstance(update, ToolCall) and not sentence.last_text.endswith(
            _BETWEEN_SENTENCES
        )
        sentence.has_subagent |= _starts_subagent(update)
        if not (interrupts or sentence.waiting):
            return update
        if not sentence.waiting:
            seconds = self.options.max_hold
            sentence.deadline = self.call_later(seconds, lambda: self._send_waiting(sentence))
        sentence.waiting.append(update)
        return None

    def _text(self, chunk: AgentMessageChunk, sentence: _Sentence) -> list[Notification]:
        after_full_stop = sentence.last_text.endswith((".", "!", "?")) and chunk.text[0].isspace()
        if after_full_stop or chunk.message_id != sentence.message_id:
            self._send_waiting(sentence)
        sentence.last_text, sentence.message_id = chunk.text, chunk.message_id
        if sentence.pause:
            sentence.pause.cancel()
        if chunk.text.endswith(_BETWEEN_SENTENCES):
            return [chunk, *sentence.take_waiting()]
        sentence.pause = self.call_later(self.options.pause, lambda: self._paused(sentence))
        return [chunk]

    def _paused(self, sentence: _Sentence) -> None:
        sentence.last_text = "\n"
        self._send_waiting(sentence)

    def _send_waiting(self, sentence: _Sentence) -> None:
        for update in sentence.take_waiting():
            self.send(update)


def _starts_subagent(update: ToolUpdate) -> bool:
    title = (update.title or "").rstrip("?")
    return title.endswith(phrases.SUBAGENT_TOOLS) or dig(update.raw_input, "Subagents") is not None
