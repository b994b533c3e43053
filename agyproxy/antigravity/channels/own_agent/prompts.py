"""A prompt's blocks as a model takes them."""

import base64
import json

import attrs

from agyproxy.acp.parts import ContentBlock, dig
from agyproxy.bus import INVALID_PARAMS, RpcError


@attrs.frozen
class Attachment:
    content: bytes
    mime_type: str


def read_block(block: ContentBlock) -> str | Attachment:
    match block.to_json():
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource_link", "uri": str(uri)}:
            return f"[{dig(block.raw, 'name') or uri}]({uri})"
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            return f"\n\n<context ref={json.dumps(uri)}>\n{text}\n</context>\n\n"
        case {"type": "resource", "resource": {"blob": str(data)} as source}:
            return _decode(data, source.get("mimeType"))
        case {"type": "image", "data": str(data)} as source:
            return _decode(data, source.get("mimeType"))
    raise RpcError(f"This channel can't take this {block.type} block.", code=INVALID_PARAMS)


def _decode(data: str, mime_type: object) -> Attachment:
    try:
        return Attachment(base64.b64decode(data), str(mime_type or "application/octet-stream"))
    except ValueError:
        raise RpcError("An attachment is not valid base64.", code=INVALID_PARAMS) from None
