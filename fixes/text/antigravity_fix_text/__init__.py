"""The model echoes the engine's notices, and writes LaTeX and Mermaid that editors can't show."""

import attrs

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    CommandReply,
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
from agyproxy.antigravity import KernelFix, is_engine
from antigravity_fix_text.filter import TextFilter

__all__ = ["Text", "TextFilter"]

#: How many of a turn's messages can still be continued with their open code fences remembered.
_MAX_MESSAGES = 64
#: How long an interrupted echo may take to close. One that never does has the answer behind it.
_SECONDS_TO_CLOSE = 30


@attrs.define(eq=False, repr=False)
class _Filters:
    #: One for each message: by its kind, reply or thought, and its id.
    by_message: dict[tuple[type[TextChunk], str | None], TextFilter] = attrs.Factory(dict)
    #: The latest chunk, if its filter is undecided about the end of it.
    unfinished: TextChunk | None = None
    pause: Timer | None = None
    #: Runs from the first pause or tool call in the echo that is held.
    deadline: Timer | None = None


class Text(KernelFix):
    """Remove echoed system messages, spell out simple LaTeX, and quote Mermaid labels."""

    place = Place.EDITOR + 1
    # A tool call forces held text out, so it should come here only once its sentence has ended.
    before = ("ordering",)

    @attrs.frozen
    class Options:
        latex: bool = option(True, "Turn simple inline LaTeX into Unicode")
        mermaid: bool = option(True, "Quote Mermaid labels that hold parentheses")
        pause: float = option(2, "Seconds without more text after which held text is shown")

    options: Options

    def applies(self) -> bool:
        # What `agyproxy ask` prints goes to files and programs, which want the model's own text.
        return (
            super().applies() or is_engine(self.view.agent)
        ) and self.view.editor.name != "agyproxy"

    @on
    def clean(self, chunk: AgentMessageChunk | AgentThoughtChunk) -> TextChunk | None:
        state = self.session(chunk.session_id).state(_Filters)
        if isinstance(chunk, CommandReply):
            self._flush(state)
            return chunk
        message = type(chunk), chunk.message_id
        if last := state.unfinished:
            if (type(last), last.message_id) == message:
                self._stop_waiting(state)
            else:
                self._flush(state)
        text_filter = state.by_message.get(message)
        if text_filter is None:
            if len(state.by_message) >= _MAX_MESSAGES:
                del state.by_message[next(iter(state.by_message))]
            text_filter = TextFilter(latex=self.options.latex, mermaid=self.options.mermaid)
            state.by_message[message] = text_filter
        text = text_filter.feed(chunk.text)
        if state.deadline and (text or not text_filter.in_echo):
            self._drop_deadline(state)
        if text_filter.undecided:
            self._wait_for_more(state, chunk)
        if text == chunk.text:
            return chunk
        return chunk.with_text(text) if text else None

    @on
    def flush_before(self, update: ToolCall | Notice) -> None:
        self._interrupt(self.session(update).state(_Filters))

    @on
    def next_replayed_turn(self, chunk: UserMessageChunk) -> None:
        self._end(self.session(chunk).state(_Filters))

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        self._interrupt(self.session(request).state(_Filters))
        return await forward(request)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        try:
            return await forward(request)
        finally:
            turn = self.turn
            # A prompt that was answered from a queue must not disturb the turn that is running.
            if turn.prompts_sent or not turn.session.turn:
                self._end(turn.session.state(_Filters))

    @on
    async def load(
        self, request: LoadSession, forward: Forward[LoadSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        self._end(self.session(request).state(_Filters))
        return result

    def _wait_for_more(self, state: _Filters, chunk: TextChunk) -> None:
        state.unfinished = chunk
        state.pause = self.call_later(self.options.pause, lambda: self._interrupt(state))

    def _stop_waiting(self, state: _Filters) -> None:
        if state.pause:
            state.pause.cancel()
        state.unfinished = state.pause = None

    def _interrupt(self, state: _Filters) -> None:
        chunk = state.unfinished
        if not (chunk and state.by_message[type(chunk), chunk.message_id].in_echo):
            self._flush(state)
        elif not state.deadline:
            state.deadline = self.call_later(_SECONDS_TO_CLOSE, lambda: self._flush(state))

    def _drop_deadline(self, state: _Filters) -> None:
        if state.deadline:
            state.deadline.cancel()
        state.deadline = None

    def _flush(self, state: _Filters) -> None:
        self._drop_deadline(state)
        if chunk := state.unfinished:
            self._stop_waiting(state)
            if text := state.by_message[type(chunk), chunk.message_id].flush():
                self.send(chunk.with_text(text))

    def _end(self, state: _Filters) -> None:
        self._flush(state)
        state.by_message.clear()
