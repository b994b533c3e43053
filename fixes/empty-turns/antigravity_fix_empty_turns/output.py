"""What the model put out in one attempt. There is no I/O here."""

import re

import attrs

from agyproxy import AgentMessageChunk, TextChunk, ToolCall
from agyproxy.antigravity.background import starts_subagent
from agyproxy.antigravity.echoes import is_only_echo

_KEPT_CHARACTERS = 4096
_ENGINE_CONTINUED = r"exceeded the (?:maximum )?output token limit"
#: How the model spells a tool call: in its own syntax, or as Python. A space, a quote or an open
#: code span before it marks a mention.
_CALL = (
    r"""(?m)(?<![\w "'])call:[\w.:-]+ ?\{"""
    r"|^(?:```tool_code\s+)?(?:print\()?default_api[.:]\w+[({]"
)


@attrs.define(eq=False, repr=False)
class Output:
    #: Whether the user saw anything: a reply, a thought or a tool call.
    shown: bool = False
    #: Whether it has started work whose end no frame will show.
    has_unseen_work: bool = False
    _called_tool: bool = False
    _replied_earlier: bool = False
    #: How the text since the last tool call starts, and its last chunk.
    _start: str = ""
    _end: str = ""

    def add(self, update: TextChunk | ToolCall) -> None:
        if isinstance(update, ToolCall):
            self.shown = self._called_tool = True
            self.has_unseen_work |= starts_subagent(update)
            self._replied_earlier, self._start = self.replied, ""
            return
        text, is_reply = update.text, isinstance(update, AgentMessageChunk)
        if is_reply and len(self._start) < _KEPT_CHARACTERS:
            self._start = (self._start + text).lstrip()
        if text and not text.isspace():
            self.shown, self._end = True, text if is_reply else self._end

    @property
    def has_content(self) -> bool:
        return self._called_tool or self.replied

    @property
    def replied(self) -> bool:
        """An echo of the engine's notices is no reply, and another fix may well remove it."""
        is_long = len(self._start) >= _KEPT_CHARACTERS
        return self._replied_earlier or is_long or not is_only_echo(self._start)

    @property
    def ends_in_written_call(self) -> bool:
        """Whether it ends in a tool call that is only text, so that nothing has run."""
        if not self._end.rstrip().endswith(("}", ")", ">", "`")):
            return False
        calls = re.finditer(_CALL, self._start)
        return any(self._start.count("`", 0, call.start()) % 2 == 0 for call in calls)

    @property
    def can_continue(self) -> bool:
        """`max_tokens` also means that the input is too long, or that the engine has gone on."""
        return self.shown and not re.search(_ENGINE_CONTINUED, self._end)
