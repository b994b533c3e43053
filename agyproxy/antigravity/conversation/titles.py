"""A session's title, from its first prompt."""

import unicodedata

from agyproxy import without_notes

MAX_LENGTH = 80


def title_of(prompt: str) -> str:
    """The start of the prompt on one line, without anything that a terminal would act on."""
    words = " ".join(without_notes(prompt).lstrip()[: MAX_LENGTH * 20].split())
    title = "".join(char for char in words if unicodedata.category(char) != "Cc")
    return title if len(title) <= MAX_LENGTH else title[: MAX_LENGTH - 1].rstrip() + "…"
