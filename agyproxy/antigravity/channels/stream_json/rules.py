"""Deny rules for one `agy` process. They hold in every mode, and beat the user's allow rules."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import OpenSession
from agyproxy.antigravity.tool_filter import NO_FILTER, ToolFilter
from agyproxy.bus import INVALID_PARAMS, RpcError

_ACTIONS = {
    "run_command": ("command", "unsandboxed"),
    "edit_file": ("write_file",),
    "create_file": ("write_file",),
    "view_file": ("read_file",),
    "read_url_content": ("read_url", "execute_url"),
}
IN_PLAN_MODE = frozenset({"command", "unsandboxed", "write_file", "execute_url", "mcp"})


def denied_by(request: OpenSession) -> set[str]:
    """The actions behind a request's `disabledTools`. Raises `RpcError` for a tool without one."""
    disabled = (ToolFilter.requested(request) or NO_FILTER).disabled
    if others := sorted(disabled - _ACTIONS.keys()):
        message = (
            f"The tool filter can't be enforced: on the stream-json channel no rule turns off "
            f"{', '.join(others)}. Turn off all built-in tools, or use another channel."
        )
        raise RpcError(message, code=INVALID_PARAMS)
    return {action for tool in disabled for action in _ACTIONS[tool]}


def flag(actions: Collection[str], environ: Mapping[str, str]) -> str:
    """It repeats the user's own rules, in case the flag replaces them."""
    file = Path(environ.get("HOME") or Path.home(), ".gemini/antigravity-cli/settings.json")
    try:
        theirs = dig(json.loads(file.read_bytes()), "permissions")
    except (OSError, ValueError):
        theirs = None
    rules = {
        key: each for key in ("allow", "ask", "deny") if isinstance(each := dig(theirs, key), list)
    }
    rules["deny"] = [*rules.get("deny", ()), *(f"{action}(*)" for action in sorted(actions))]
    return f"--settings={json.dumps({'permissions': rules})}"
