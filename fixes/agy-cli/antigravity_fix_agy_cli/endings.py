"""`agy acp` writes a fatal error into the reply, and then ends the turn normally."""

from agyproxy import RpcError

_FATAL = {
    "⚠ Agent execution terminated due to error.": "model",
    "⚠ There was a network issue": "model",
    "⚠ Your AI credits balance is too low": "quota",
    "⚠ RESOURCE_EXHAUSTED (code 429)": "quota",
}


def failure(reply: str, prompt: str) -> RpcError | None:
    """The error that a reply's last line reports, unless that line is a quotation."""
    before, _, last = reply.rstrip().rpartition("\n")
    kind = next((kind for start, kind in _FATAL.items() if last.startswith(start)), None)
    if kind is None or last in prompt:
        return None
    fences = sum(line.lstrip().startswith(("```", "~~~")) for line in before.splitlines())
    return None if fences % 2 else RpcError(last.removeprefix("⚠ "), data={"kind": kind})
