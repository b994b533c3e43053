"""The places in a request where editors put a system prompt."""

from agyproxy import INVALID_PARAMS, JSON, RpcError, dig


def from_field(field: object) -> list[str]:
    """The text of ACP's `systemPrompt`. ACP wants an error for one that can't be applied."""
    if field is None:
        return []
    if isinstance(field, str):
        return [field]
    if (mode := dig(field, "mode")) != "append":
        raise _refusal(f"can only be appended to Antigravity's own, and its mode is {mode!r}")
    blocks = dig(field, "content")
    if not isinstance(blocks, list) or not all(map(_is_text, blocks)):
        raise _refusal("must be a list of text blocks")
    return ["\n\n".join(block["text"] for block in blocks)]


def from_meta(meta: JSON) -> list[str]:
    """`systemPrompt` in `_meta` or under any client's name there, as text or as `{append}`."""
    values = [dig(holder, "systemPrompt") for holder in (meta, *meta.values())]
    texts = [value.get("append") if isinstance(value, dict) else value for value in values]
    return [text for text in texts if isinstance(text, str)]


def _is_text(block: object) -> bool:
    return dig(block, "type") == "text" and isinstance(dig(block, "text"), str)


def _refusal(problem: str) -> RpcError:
    return RpcError(f"The system prompt {problem}.", code=INVALID_PARAMS)
