"""Choosing what to move out of a prompt, and where to keep it."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from agyproxy import ContentBlock, dig, without_notes
from agyproxy.paths import private_dir
from antigravity_fix_long_prompts.blocks import size_of, text_of

#: For the pointer with its path, and for whatever the kernel puts around embedded files.
_RESERVE = 6000
_CHARACTERS_TO_QUOTE = 60


def split(blocks: Sequence[ContentBlock], limit: int) -> tuple[list[ContentBlock], str]:
    """The blocks that fit, in their order, and the text of the rest.

    Small blocks get room first, so that a question after a huge attachment stays in the prompt.
    """
    room = limit - _RESERVE
    kept: dict[int, ContentBlock] = {}
    moved: dict[int, str] = {}
    for size, index in sorted((size_of(block), index) for index, block in enumerate(blocks)):
        block = blocks[index]
        text = text_of(block)
        if size <= room:
            kept[index] = block
            room -= size
        elif block.text is None:
            moved[index] = f"[The attached file {dig(block.raw, 'resource', 'uri')}]\n{text}"
        # A note that lost its closing tag would hide the user's words after it on replay.
        elif without_notes(text) == text and (head := _head(text, room)):
            kept[index] = attrs.evolve(block, text=head)
            room = 0
            ending = head[-_CHARACTERS_TO_QUOTE:]
            moved[index] = (
                f"[The text that breaks off after {ending!r} goes on]\n{text[len(head) :]}"
            )
        else:
            moved[index] = f"[A further part of the message]\n{text}"
    return [kept[i] for i in sorted(kept)], "\n\n".join(moved[i] for i in sorted(moved))


def _head(text: str, room: int) -> str:
    """The start that fits in `room` bytes. It ends with a line, unless that wastes half."""
    fitting = len(text[:room].encode(errors="replace")[:room].decode(errors="ignore"))
    return text[: text.rfind("\n", fitting // 2, fitting) + 1 or fitting]


def save(home: Path, session_id: str, text: str) -> Path:
    """Write to the kernel's own folder for the session, which is deleted along with it."""
    if not re.fullmatch(r"[\w-]+", session_id):
        raise OSError("the session's id is no folder name")
    folder = private_dir(home / "antigravity-acp" / "brain" / session_id / "long-prompts")
    data = text.encode(errors="replace")
    # Named by content, so that a prompt that is sent again adds no second file.
    path = folder / f"{hashlib.sha256(data).hexdigest()[:16]}.txt"
    path.touch(mode=0o600)
    path.write_bytes(data)
    return path


def pointer(path: Path) -> str:
    return (
        f"This message was too long to send whole. The rest of it is in the file {path}\n"
        "Read that file to its end before you answer. It is part of the user's message."
    )
