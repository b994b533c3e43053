"""What tool calls amount to: their fingerprints."""

import json

from agyproxy import ToolCallFields, dig
from antigravity_fix_loops.detector import Action

#: The model's comments on a call, which it rewords at will.
_COMMENTS = {"toolAction", "toolSummary", "Description", "Instruction", "WaitMsBeforeAsync"}
#: Timers and checks on background work. Waiting with them is no loop.
WAITING_TOOLS = ("schedule", "manage_task", "manage_subagents")


def command(line: str, cwd: object, output: str, exit_code: object) -> Action:
    return Action(_fingerprint(line, cwd, output, exit_code), has_effects=True)


def mcp_call(name: str, arguments: object, result: str | None) -> Action:
    """`result` is None where only a summary is known."""
    return Action(_fingerprint(name, arguments, result), result is not None, has_effects=True)


def other_call(name: str, arguments: object, result: object, *, exact: bool) -> Action:
    if isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key not in _COMMENTS}
    return Action(_fingerprint(name, arguments, result), exact)


def from_frames(call: ToolCallFields, end: ToolCallFields) -> Action:
    """The action of a call that was announced as `call`, and whose last update is `end`."""
    title, arguments, output = call.title or "", call.raw_input, end.raw_output
    error = str(output) if end.status == "failed" else None
    if isinstance(text := dig(output, "combinedOutput"), str):
        return command(title, output.get("workingDir"), text, output.get("exitCode"))
    if dig(call.meta, "is_mcp_tool_call"):
        return mcp_call(title, arguments, error)
    if call.kind == "edit":
        # An edit is all in its arguments, but one that needed no permission shows only its path.
        return other_call(title, arguments, error, exact=dig(arguments, "TargetFile") is not None)
    action = other_call(title, arguments, error, exact=bool(error and arguments))
    return action._replace(has_effects=call.kind not in ("read", "search", "fetch"))


def from_engine(call: ToolCallFields, end: ToolCallFields) -> Action:
    """The same for the engine channel, whose frames name the tool and have its real arguments."""
    name, is_mcp = call.raw.get("name"), bool(dig(call.meta, "mcp"))
    if name in (*WAITING_TOOLS, "ask_question"):
        return Action.unique()
    if call.kind == "execute":
        return from_frames(call, end)
    local = call.kind in ("read", "search", "edit") and not is_mcp
    result = end.status, str(end.content)
    action = other_call(call.title or "", call.raw_input, result, exact=local or bool(end.content))
    return action._replace(has_effects=not local)


def _fingerprint(*parts: object) -> int:
    return hash(json.dumps(parts, sort_keys=True))
