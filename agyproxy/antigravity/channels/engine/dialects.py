"""The little that the relay must know of the two streaming formats. No I/O."""

from typing import Any, Literal

import attrs

from agyproxy.acp.parts import dig
from agyproxy.antigravity.channels.engine.thinking import InlineThinking
from agyproxy.bus import JSON

Finish = Literal["stop", "length", "blocked", "other"]
_NO_TOOLS: JSON = {"functionDeclarations": []}


@attrs.frozen
class Piece:
    """What one event of a reply holds."""

    text: bool
    call: bool
    finish: Finish | None
    #: The server's own word for `finish`.
    reason: str = ""
    #: Thinking that the engine would not pass on.
    thought: str = ""


def _first(items: object) -> Any:
    return items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}


def _without_timers(tools: list[JSON]) -> list[JSON]:
    """The engine gives `schedule` to the subagent `research`, whatever it is told."""
    return [each for each in tools if dig(each.get("function", each), "name") != "schedule"]


class Gemini:
    last_line = b""
    _FINISHES: dict[str, Finish] = {"STOP": "stop", "MAX_TOKENS": "length"}  # noqa: RUF012
    _BLOCKS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY")

    def offers_tools(self, request: JSON) -> bool:
        return bool(dig(request, "toolConfig", "functionCallingConfig", "mode") != "NONE")

    def adapt(self, request: dict[str, Any], level: str | None) -> None:
        """The engine sets the thinking level itself."""
        for group in request.get("tools") or ():
            if declared := group.get("functionDeclarations"):
                group["functionDeclarations"] = _without_timers(declared)
        if request.get("tools"):
            request["tools"] = [each for each in request["tools"] if each != _NO_TOOLS]

    def read(self, event: JSON, inline: InlineThinking) -> Piece:
        candidate = _first(event.get("candidates"))
        parts = dig(candidate, "content", "parts") or []
        blocked = dig(event, "promptFeedback", "blockReason")
        reason = str(blocked or candidate.get("finishReason") or "")
        finish = "blocked" if blocked or reason in self._BLOCKS else self._FINISHES.get(reason)
        return Piece(
            any(dig(part, "text") and not dig(part, "thought") for part in parts),
            any(dig(part, "functionCall") for part in parts),
            finish or ("other" if reason else None),
            reason,
        )

    def finish_normally(self, event: JSON) -> None:
        _first(event["candidates"])["finishReason"] = "STOP"

    def ending(self, tokens: int) -> JSON:
        """The last event of a reply of one space. It claims to be of `tokens`, if given."""
        content = {"role": "model", "parts": [{"text": " "}]}
        usage = {"usageMetadata": {"candidatesTokenCount": tokens, "totalTokenCount": tokens}}
        return {
            "candidates": [{"content": content, "finishReason": "STOP"}],
            **(usage if tokens else {}),
        }


class OpenAi:
    last_line = b"data: [DONE]\n\n"
    _FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "blocked"}  # noqa: RUF012

    def offers_tools(self, request: JSON) -> bool:
        return request.get("tool_choice") != "none"

    def adapt(self, request: dict[str, Any], level: str | None) -> None:
        # The engine asks for 65,535 tokens, and a server refuses more than its model can give.
        request.pop("max_completion_tokens", None)
        if request.get("tools"):
            request["tools"] = _without_timers(request["tools"])
        if level:
            request["reasoning_effort"] = level

    def read(self, event: JSON, inline: InlineThinking) -> Piece:
        """Thoughts in the text are taken out of `event`."""
        choice = _first(event.get("choices"))
        reason = str(choice.get("finish_reason") or "")
        call, text = bool(dig(choice, "delta", "tool_calls")), dig(choice, "delta", "content") or ""
        apart = dig(choice, "delta", "reasoning_content") or dig(choice, "delta", "reasoning") or ""
        thought = ""
        if isinstance(text, str):
            thought, rest = inline.split(text, last=bool(reason or call))
            if rest != text:
                choice["delta"] = {**(choice.get("delta") or {}), "content": rest}
        return Piece(
            bool(dig(choice, "delta", "content")),
            call,
            self._FINISHES.get(reason, "stop") if reason else None,
            reason,
            str(apart or thought),
        )

    def finish_normally(self, event: JSON) -> None:
        _first(event["choices"])["finish_reason"] = "stop"

    def ending(self, tokens: int) -> JSON:
        usage = {"usage": {"completion_tokens": tokens, "total_tokens": tokens}}
        choice = {"index": 0, "delta": {"content": " "}, "finish_reason": "stop"}
        return {"object": "chat.completion.chunk", "choices": [choice], **(usage if tokens else {})}
