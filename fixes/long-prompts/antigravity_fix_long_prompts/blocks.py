"""What counts towards the limit."""

from agyproxy import ContentBlock, dig


def text_of(block: ContentBlock) -> str:
    """The text of a text block, or of an embedded file."""
    text = block.text or dig(block.raw, "resource", "text")
    return text if isinstance(text, str) else ""


def size_of(block: ContentBlock) -> int:
    return len(text_of(block).encode(errors="replace"))
