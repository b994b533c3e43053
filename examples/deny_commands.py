"""A guard that refuses dangerous commands, even where the editor would approve them all.

It sees only what the agent asks about, and a pattern is no sandbox: it stops accidents.
"""

import re
from collections.abc import Sequence

import attrs

from agyproxy import (
    Forward,
    Middleware,
    PermissionResult,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    on,
    option,
)

DANGEROUS = (
    r"\brm\s(.*\s)?(-[a-zA-Z]*[rR]|--recursive)",
    r"\bgit\s.*\bpush\s(.*\s)?(--force|-f\b)",
    r"\bgit\s.*\breset\s.*--hard",
    r"\bsudo\s",
    r"\|\s*(ba|z)?sh\b",
)


class DenyCommands(Middleware):
    """Refuse permission for commands that match a pattern."""

    guard = True

    @attrs.frozen
    class Options:
        patterns: Sequence[str] = option(DANGEROUS, "Regular expressions for what to refuse")

    options: Options

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        # The request may leave out what the agent said when it announced the call.
        announced = self.session(request).tool_calls.get(request.tool_call.tool_call_id)
        calls = [request.tool_call, *filter(None, [announced])]
        is_command = any(call.kind == "execute" for call in calls)
        text = "\n".join(words([call.title, call.raw_input]) for call in calls)
        if is_command and any(re.search(pattern, text) for pattern in self.options.patterns):
            self.tell(request.session_id, "A dangerous command was refused for you.", "warning")
            return request.denial()
        return await forward(request)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if self.session(request).mode == "yolo":
            raise RpcError("In this mode commands run unasked, so none could be refused. Leave it.")
        return await forward(request)


def words(value: object) -> str:
    """All the text in a JSON value. Agents differ in where they put the command."""
    if isinstance(value, dict):
        value = list(value.values())
    return " ".join(map(words, value)) if isinstance(value, list) else str(value or "")
