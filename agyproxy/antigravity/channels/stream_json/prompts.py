"""From an ACP prompt to the one line of text that `agy` takes."""

import base64
import json
import mimetypes
from collections.abc import Callable, Sequence

from agyproxy.acp.parts import ContentBlock, dig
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
    match block.to_json():
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource_link", "uri": str(uri)}:
            return f"[{dig(block.raw, 'name') or uri}]({uri})"
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            return f"\n\n<context ref={json.dumps(uri)}>\n{text}\n</context>\n\n"
        case {"type": "resource", "resource": {"blob": str(data)} as source}:
            return _attach(data, source.get("mimeType"), save)
        case {"type": "image", "data": str(data)} as source:
            return _attach(data, source.get("mimeType"), save)
    raise RpcError(f"agy can't take this {block.type} block.", code=INVALID_PARAMS)


def _attach(data: str, mime_type: object, save: Save) -> str:
    try:
        content = base64.b64decode(data)
    except ValueError:
        raise RpcError("An attachment is not valid base64.", code=INVALID_PARAMS) from None
    path = save(content, mimetypes.guess_extension(str(mime_type)) or ".bin")
    return f"\n\n[Attached file: {path}]\n\n"
