"""A prompt, as it reaches the model."""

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
