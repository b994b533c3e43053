"""A prompt, as it reaches the model."""

import base64
from contextlib import suppress

import attrs

from ._pipes import Json

TEXT_LIMIT = 192_000


@attrs.frozen(kw_only=True)
class Prompt:
    session_id: str
    text: str
    blocks: list[Json]
    model: str
    mode: str
    system_prompt: str | None
    skill: str | None


def text_parts(blocks: list[Json]) -> list[str]:
    """The text of each text block and embedded resource, silently cut at the limit."""
    parts, room = [], TEXT_LIMIT
    for block in blocks:
        holder = block.get("resource", block)
        if room and isinstance(holder, dict) and isinstance(text := holder.get("text"), str):
            kept = text.encode(errors="replace")[:room]
            room -= len(kept)
            parts.append(kept.decode(errors="ignore"))
    return parts


def attachments(blocks: list[Json]) -> list[Json]:
    """Each image, sound and embedded binary file, as field 19.9 of the user's step holds it."""
    found = []
    for block in blocks:
        holder = block.get("resource", block)
        if isinstance(holder, dict) and (data := holder.get("data") or holder.get("blob")):
            with suppress(ValueError, TypeError):
                data = base64.b64encode(base64.b64decode(data)).decode()
                found.append({"type": str(holder.get("mimeType", "")), "data": data})
    return found


def is_broken_png(data: str) -> bool:
    """Whether this base64 has the signature of a PNG file, but not the header that must follow."""
    start = base64.b64decode(data[:24])
    return start.startswith(b"\x89PNG\r\n\x1a\n") and len(start) >= 16 and start[12:16] != b"IHDR"
