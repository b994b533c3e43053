"""Where the Markdown of a streaming reply stands, so that other words can go between its blocks."""

import re

#: The text is only collected until someone asks, which in most turns nobody does.
_MAX_UNREAD = 4096
_FENCE = re.compile(r"^([ \t>]*(?:(?:[-+*]|\d+[.)]) +)?)(`{3,}(?!.*`)|~{3,})(.*)\n", re.MULTILINE)


class ShownReply:
    """The message that the editor is showing in a session's running turn."""

    def __init__(self, text: str = "") -> None:
        self._clear()
        self._add(text)

    def ending(self) -> str:
        """The text that would end its last line, and close its code block. Empty if none must."""
        self._read()
        fence = _after(self._fence, self._line + "\n")
        closing = f"{_indent(fence)}{fence[2]}\n" if fence else ""
        return "\n" * bool(self._line) + closing

    def _clear(self) -> None:
        self._unread = ""
        #: The last line, until it is complete.
        self._line = ""
        #: The line that opened the code block which the text is in.
        self._fence: re.Match[str] | None = None
        self._block_ended = True

    def _add(self, text: str) -> None:
        self._unread += text
        if len(self._unread) > _MAX_UNREAD:
            self._read()

    def _add_rest_of_block(self, text: str) -> int | None:
        """Take text up to the end of the present block, and return how much. None if it goes on."""
        taken = 0
        while end := text.find("\n", taken) + 1:
            self._unread += text[taken:end]
            taken = end
            if self._is_between_blocks():
                return taken
        self._add(text[taken:])
        return None

    def _is_between_blocks(self) -> bool:
        self._read()
        return self._block_ended and not (self._line or self._fence)

    def _opening_fence(self) -> str:
        self._read()
        fence = _after(self._fence, self._line + "\n")
        return f"{_indent(fence)}{fence[2]}{fence[3]}\n" if fence else ""

    def _read(self) -> None:
        lines, newline, rest = (self._line + self._unread).rpartition("\n")
        self._unread, self._line = "", rest[:_MAX_UNREAD]
        if newline:
            last = lines.rpartition("\n")[2] + "\n"
            self._fence = _after(self._fence, lines + "\n")
            self._block_ended = last.isspace() or bool(_FENCE.match(last))


def _after(opening: re.Match[str] | None, lines: str) -> re.Match[str] | None:
    """The fence that is open after these whole lines."""
    if "```" in lines or "~~~" in lines:
        for fence in _FENCE.finditer(lines):
            if opening is None:
                opening = fence
            elif fence[2].startswith(opening[2]) and not fence[3].strip():
                opening = None
    return opening


def _indent(fence: re.Match[str]) -> str:
    return re.sub(r"[^>\t]", " ", fence[1])
