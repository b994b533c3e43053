"""What tool calls amount to: their fingerprints, and the signs of waiting."""

import json
import re

from agyproxy import ToolCallFields, dig
from antigravity_fix_loops.detector import Action

#: The model's comments on a call, which it rewords at will.
_COMMENTS = {"toolAction", "toolSummary", "Description", "Instruction", "WaitMsBeforeAsync"}
_WAITING_COMMAND = r"(?i)\b(?:sleep|wait|watch|poll|ping)\b|\btimeout /t"
_WAITING_TOOL = r"(?i)sleep|wait|watch|poll|status|progress"
_UNDER_WAY = (
    r"(?i)\b(?:pending|running|in.?progress|queued|waiting|starting|processing|building|deploying"
    r"|creating|provisioning|not (?:yet|ready)|unavailable|connection refused|try again)\b"
)
_ASKS_FOR_REPEATS = (
    r"(?i)\b(?:poll(?:ing)?|monitor|repeatedly|keep (?:checking|trying|retrying)|wait (?:for|until)"
    r"|every (?:\d+ ?|few )?(?:s|sec|second|min|minute)s?"
    r"|(?:[5-9]|\d\d+|five|six|seven|eight|nine|ten|twelve|\w+teen|\w+ty|hundred) times)\b"
)
#: A status is short, or stands at one end of the output.
_CHARACTERS_OF_STATUS = 1000


def asks_for_repeats(prompt: str) -> bool:
    return bool(re.search(_ASKS_FOR_REPEATS, prompt))


def command(line: str, cwd: object, output: str, exit_code: object) -> Action:
    waits = bool(re.search(_WAITING_COMMAND, line)) or _is_under_way(output)
    return Action(_fingerprint(line, cwd, output, exit_code), waits=waits, external=True)


def mcp_call(name: str, arguments: object, result: str | None) -> Action:
    """`result` is None where only a summary is known."""
    waits = bool(re.search(_WAITING_TOOL, name)) or _is_under_way(result or "")
    return Action(_fingerprint(name, arguments, result), result is not None, waits, external=True)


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
    return other_call(title, arguments, error, exact=bool(error and arguments))


def _is_under_way(output: str) -> bool:
    ends = f"{output[:_CHARACTERS_OF_STATUS]}\n{output[-_CHARACTERS_OF_STATUS:]}"
    return bool(re.search(_UNDER_WAY, ends))


def _fingerprint(*parts: object) -> int:
    return hash(json.dumps(parts, sort_keys=True))
