"""Thoughts that a local model writes into its reply, as `<think>…</think>`. No I/O."""

_OPEN, _CLOSE = "<think>", "</think>"


class InlineThinking:
    """Splits one reply. Only a tag at its very start counts."""

    def __init__(self) -> None:
        self._awaited: str | None = _OPEN
        #: What may yet turn out to be a part of the awaited tag.
        self._held = ""
        self._after_tag = False

    def split(self, delta: str, last: bool) -> tuple[str, str]:
        """The thought and the text that are now certain. If `last`, nothing is held back."""
        text, thought, self._held = self._held + delta, "", ""
        if self._awaited == _OPEN:
            start = text.lstrip()
            if start.startswith(_OPEN):
                text, self._awaited, self._after_tag = start.removeprefix(_OPEN), _CLOSE, True
            elif _OPEN.startswith(start) and not last:
                text, self._held = "", text
            else:
                self._awaited = None
        if self._awaited == _CLOSE:
            thought, closed, text = text.partition(_CLOSE)
            if not (closed or last) and _CLOSE.startswith(end := thought[thought.rfind("<") :]):
                thought, self._held = thought.removesuffix(end), end
            thought = self._trimmed(thought)
            if closed:
                self._awaited, self._after_tag = None, True
        return thought, self._trimmed(text)

    def _trimmed(self, text: str) -> str:
        """Without the blank lines that follow a tag."""
        if self._after_tag and (text := text.lstrip()):
            self._after_tag = False
        return text
