"""Text that middleware sends to the model, marked so that it never replays as the user's."""

import re

_OPEN, _CLOSE = "<agyproxy-note>", "</agyproxy-note>"


def as_note(text: str) -> str:
    # The agent joins a prompt's blocks with nothing between them, hence the blank line.
    harmless = text.replace(_CLOSE, _CLOSE.replace("</", "< /"))
    return f"\n\n{_OPEN}\n{harmless}\n{_CLOSE}"


def without_notes(text: str) -> str:
    """What the user wrote of a stored prompt."""
    if _OPEN not in text:
        return text
    # The agent may have trimmed the prompt, or cut a long one short.
    return re.sub(rf"(?:\n\n|\A){_OPEN}\n.*?(?:\n{_CLOSE}|\Z)", "", text, flags=re.DOTALL)
