"""The kernel sends some updates at moments when an editor can't show them properly."""

import attrs

from agyproxy import (
    AgentMessageChunk,
    Forward,
    Notification,
    OpenSession,
    OpenSessionResult,
    Place,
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
_BETWEEN_SENTENCES = ("\n", ". ", "! ", "? ")


@attrs.define(eq=False, repr=False)
class _Sentence:
    """Where a turn's text stands. Only a subagent's calls can come in the middle of a sentence."""

    has_subagent: bool = False
    last_text: str = "\n"
    message_id: str | None = None
    pause: Timer | None = None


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

    def _tool(self, update: ToolUpdate, sentence: _Sentence) -> Update | None:
        interrupts = isinstance(update, ToolCall) and not sentence.last_text.endswith(
            _BETWEEN_SENTENCES
        )
        sentence.has_subagent |= _starts_subagent(update)
        if interrupts or self.held(update.session_id):
            self.hold(update, at_most=self.options.max_hold)
            return None
        return update

    def _text(self, chunk: AgentMessageChunk, sentence: _Sentence) -> list[Notification]:
        after_full_stop = sentence.last_text.endswith((".", "!", "?")) and chunk.text[0].isspace()
        if after_full_stop or chunk.message_id != sentence.message_id:
            self.release(chunk.session_id)
        sentence.last_text, sentence.message_id = chunk.text, chunk.message_id
        if sentence.pause:
            sentence.pause.cancel()
        if chunk.text.endswith(_BETWEEN_SENTENCES):
            return [chunk, *self.take(chunk.session_id)]
        sentence.pause = self.call_later(
            self.options.pause, lambda: self._paused(chunk.session_id, sentence)
        )
        return [chunk]

    def _paused(self, session_id: str, sentence: _Sentence) -> None:
        sentence.last_text = "\n"
        self.release(session_id)


def _starts_subagent(update: ToolUpdate) -> bool:
    title = (update.title or "").rstrip("?")
    return title.endswith(phrases.SUBAGENT_TOOLS) or dig(update.raw_input, "Subagents") is not None
