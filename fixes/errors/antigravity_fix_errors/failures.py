"""Recognising the kernel's failures in its chat text."""

import re
from typing import Literal

import attrs

from agyproxy import RpcError
from agyproxy.antigravity import phrases

Kind = Literal["quota", "capacity", "model", "mcp", "engine_lost"]

# The first match wins.
_KINDS: tuple[tuple[Kind, str], ...] = (
    ("mcp", r"^The MCP server '|MCP load failed"),
    ("capacity", phrases.OVERLOADED),
    ("quota", r"^Usage Limit Reached|RESOURCE_EXHAUSTED|Error 429"),
    ("engine_lost", r"^Agent connection was lost|Harness process exited|doneCh|received 1000 \(OK"),
)
_HEADLINES: dict[Kind, str] = {
    "quota": "Your Antigravity quota is used up.",
    "capacity": "The model is overloaded. Try again later, or choose another model.",
    "model": "The model request failed:",
    "mcp": "An MCP server failed, which ended the turn:",
    "engine_lost": "Antigravity lost its engine:",
}


@attrs.frozen
class Failure:
    kind: Kind
    #: The kernel's own words.
    text: str

    def to_error(self) -> RpcError:
        message, data = _HEADLINES[self.kind], {"kind": self.kind, "text": self.text}
        if reset := re.search(r"will reset ((?:in|on) [^.\n]+)", self.text):
            message, data["resets"] = f"{message} It resets {reset[1]}.", reset[1]
        elif message.endswith(":") or (self.kind == "quota" and "Message: " in self.text):
            message = f"{message} {_gist(self.text)}"
        return RpcError(message, data=data)


def recognise(text: str) -> Failure | None:
    """The failure that a chunk reports, if it reads like one."""
    if not text.startswith(phrases.FAILURES):
        return None
    # This answers a prompt that overlapped another. Nothing was lost, and that prompt still runs.
    if "Concurrent receive_steps()" in text:
        return None
    if text.startswith("The MCP server '") and not re.match(r".*' failed to initialize", text):
        return None
    return Failure(next((kind for kind, sign in _KINDS if re.search(sign, text)), "model"), text)


def _gist(text: str) -> str:
    """The innermost message. Each layer between the model and us wraps it once more."""
    if provider := re.search(r"Error (\d+), Message: (.*), Status: ", text, re.DOTALL):
        inner = re.search(r'\\*"message\\*": ?\\*"(.*?)\\*"[,}]', provider[2])
        return f"{inner[1] if inner else provider[2]} (HTTP {provider[1]})"
    if quoted := re.search(
        r'due to error\. \("(?:agent executor error: )?(.*)"\)', text, re.DOTALL
    ):
        return quoted[1]
    return text.removeprefix("Agent execution error: ").strip()
