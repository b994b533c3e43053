"""The engine's notices to the model, which the model sometimes repeats as its reply."""

from agyproxy.antigravity.phrases import ECHO_CLOSE, ECHO_OPEN, ECHO_PREAMBLE

# The tag alone is not enough: a reply may well be about it.
_OPENINGS = (
    *(ECHO_PREAMBLE + gap + ECHO_OPEN for gap in ("\n\n", "\n", " ")),
    *(ECHO_OPEN + gap + "[Message] " for gap in ("\n", " ", "")),
)
_OPENINGS_OF_A_LINE = (*_OPENINGS, ECHO_OPEN + "\n")
_LONGEST_OPENING = max(map(len, _OPENINGS))

#: A block that isn't closed within this many characters is no echo.
MAX_BLOCK = 32_768


def opens_block(text: str, start: int) -> bool | None:
    """Whether an echo begins at `start`. None if that depends on text that has yet to come."""
    ahead = text[start : start + _LONGEST_OPENING]
    if not (ECHO_PREAMBLE.startswith(ahead[:8]) or ECHO_OPEN.startswith(ahead[:8])):
        return False
    openings = _OPENINGS_OF_A_LINE if text[start - 1] == "\n" else _OPENINGS
    if ahead.startswith(openings):
        return True
    return None if any(opening.startswith(ahead) for opening in openings) else False


class Block:
    """A likely echo, gathered until its closing tag proves it one."""

    def __init__(self) -> None:
        self.size = 0
        self.closed = False
        self._pieces: list[str] = []
        self._tail = ""

    def __str__(self) -> str:
        return "".join(self._pieces)

    def take(self, text: str) -> str:
        """Add what belongs to the block, and return the rest."""
        piece = text[: MAX_BLOCK - self.size]
        searched = self._tail + piece
        if (found := searched.find(ECHO_CLOSE)) >= 0:
            self.closed = True
            piece = piece[: found + len(ECHO_CLOSE) - len(self._tail)]
        self._pieces.append(piece)
        self.size += len(piece)
        self._tail = searched[-len(ECHO_CLOSE) :]
        return text[len(piece) :]
