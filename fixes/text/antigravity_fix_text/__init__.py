"""The model echoes the engine's notices, and writes LaTeX and Mermaid that editors can't show."""

import attrs

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Forward,
    LoadSession,
    Notice,
    OpenSessionResult,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    TextChunk,
    Timer,
    ToolCall,
    UserMessageChunk,
    on,
    option,
)
from agyproxy.antigravity import KernelFix
from antigravity_fix_text.filter import TextFilter

__all__ = ["Text", "TextFilter"]


@attrs.define(eq=False, repr=False)
class _Speech:
    #: One for the reply and one for the thoughts.
    filters: dict[type[TextChunk], TextFilter] = attrs.Factory(dict)
    #: The latest chunk, if its filter is undecided about the end of it.
    unfinished: TextChunk | None = None
    pause: Timer | None = None


class Text(KernelFix):
    """Remove echoed system messages, spell out simple LaTeX, and quote Mermaid labels."""

    place = Place.EDITOR
    after = ("logs",)
    before = ("ordering",)

    @attrs.frozen
    class Options:
        latex: bool = option(True, "Turn simple inline LaTeX into Unicode")
        mermaid: bool = option(True, "Quote Mermaid labels that hold parentheses")
        pause: float = option(2, "Seconds without more text after which held text is shown")

    options: Options

    @on
    def clean(self, chunk: AgentMessageChunk | AgentThoughtChunk) -> TextChunk | None:
        speech, kind = self.session(chunk.session_id).state(_Speech), type(chunk)
        if speech.unfinished:
            if type(speech.unfinished) is kind:
                self._stop_waiting(speech)
            else:
                self._flush(speech)
        text_filter = speech.filters.get(kind)
        if text_filter is None:
            text_filter = TextFilter(latex=self.options.latex, mermaid=self.options.mermaid)
            speech.filters[kind] = text_filter
        text = text_filter.feed(chunk.text)
        if text_filter.undecided:
            self._wait_for_more(speech, chunk)
        if text == chunk.text:
            return chunk
        return chunk.with_text(text) if text else None

    @on
    def make_way(self, update: ToolCall | Notice) -> None:
        self._flush(self.session(update).state(_Speech))

    @on
    def next_replayed_turn(self, chunk: UserMessageChunk) -> None:
        self._end(self.session(chunk).state(_Speech))

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        self._flush(self.session(request).state(_Speech))
        return await forward(request)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        try:
            return await forward(request)
        finally:
            turn = self.turn
            # A prompt that was answered from a queue must not disturb the turn that is running.
            if turn.prompts_sent or not turn.session.turn:
                self._end(turn.session.state(_Speech))

    @on
    async def load(
        self, request: LoadSession, forward: Forward[LoadSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        self._end(self.session(request).state(_Speech))
        return result

    def _wait_for_more(self, speech: _Speech, chunk: TextChunk) -> None:
        speech.unfinished = chunk
        speech.pause = self.call_later(self.options.pause, lambda: self._flush(speech))

    def _stop_waiting(self, speech: _Speech) -> None:
        if speech.pause:
            speech.pause.cancel()
        speech.unfinished = speech.pause = None

    def _flush(self, speech: _Speech) -> None:
        if chunk := speech.unfinished:
            self._stop_waiting(speech)
            if text := speech.filters[type(chunk)].flush():
                self.send(chunk.with_text(text))

    def _end(self, speech: _Speech) -> None:
        self._flush(speech)
        speech.filters.clear()
