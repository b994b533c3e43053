"""From an ACP prompt to the one line of text that `agy` takes."""

import json
import mimetypes
from collections.abc import Callable, Sequence

from agyproxy.acp.parts import ContentBlock
from agyproxy.antigravity.channels.own_agent.prompts import read_block
from agyproxy.bus import INVALID_PARAMS, RpcError

#: `agy` silently drops what follows about 192,000 bytes.
MAX_PROMPT_BYTES = 188_000

#: Stores bytes in a file with the given suffix, and returns its path.
Save = Callable[[bytes, str], str]


def input_line(blocks: Sequence[ContentBlock], save: Save) -> bytes:
    text = "".join(_as_text(block, save) for block in blocks)
    if not text.strip():
        raise RpcError("The prompt is empty.", code=INVALID_PARAMS)
    if (size := len(text.encode(errors="replace"))) > MAX_PROMPT_BYTES:
        raise RpcError(
            f"The prompt has {size:,} bytes, and agy reads only {MAX_PROMPT_BYTES:,}. "
            "Put the long part in a file, and name the file.",
            code=INVALID_PARAMS,
        )
    return json.dumps({"event": "user", "message": {"content": text}}).encode() + b"\n"


def _as_text(block: ContentBlock, save: Save) -> str:
    part = read_block(block)
    if isinstance(part, str):
        return part
    path = save(part.content, mimetypes.guess_extension(part.mime_type) or ".bin")
    return f"\n\n[Attached file: {path}]\n\n"
