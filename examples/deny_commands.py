"""A guard that refuses dangerous commands, in any mode and whatever was allowed always.

A pattern is no sandbox: it stops accidents.
"""

import re
from collections.abc import Sequence

import attrs

from agyproxy import Session, option
from agyproxy.antigravity.tool_guard import Tool, ToolGuard

DANGEROUS = (
    r"\brm\s(.*\s)?(-[a-zA-Z]*[rR]|--recursive)",
    r"\bgit\s.*\bpush\s(.*\s)?(--force|-f\b)",
    r"\bgit\s.*\breset\s.*--hard",
    r"\bsudo\s",
    r"\|\s*(ba|z)?sh\b",
)


class DenyCommands(ToolGuard):
    """Refuse commands that match a pattern."""

    rule = "The list of dangerous commands"

    @attrs.frozen
    class Options:
        patterns: Sequence[str] = option(DANGEROUS, "Regular expressions for what to refuse")

    options: Options

    def forbids(self, session: Session, tool: Tool) -> bool:
        return any(re.search(pattern, tool.command or "") for pattern in self.options.patterns)
