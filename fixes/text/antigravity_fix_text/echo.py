"""Gathering what starts like an echo, until its end shows whether it is one."""

from agyproxy.antigravity.echoes import Echo

#: A block that isn't closed within this many characters is no echo.
MAX_BLOCK = 32_768


class Block:
    def __init__(self, echo: Echo) -> None:
        self.size = 0
        #: Whether it has met its closing tag, another opening or `MAX_BLOCK`.
        self.ended = False
        self.is_echo = False
        self._echo = echo
        self._pieces: list[str] = []
        self._tail = ""

    def __str__(self) -> str:
        return "".join(self._pieces)

    def take(self, text: str) -> str:
        """Add what belongs to the block, and return the rest."""
        piece = text[: MAX_BLOCK - self.size]
        searched = self._tail + piece
        found = self._echo.find_end(searched, max(0, self._echo.head - self.size + len(self._tail)))
        if found:
            piece = piece[: found.end() - len(self._tail)]
        self._pieces.append(piece)
        self.size += len(piece)
        self._tail = searched[-max(len(self._echo.opening), len(self._echo.closing)) :]
        self.ended = bool(found) or self.size == MAX_BLOCK
        self.is_echo = bool(found) and self._echo.is_whole(str(self))
        return text[len(piece) :]
