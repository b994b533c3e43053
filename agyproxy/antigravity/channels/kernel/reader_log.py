"""The lines of the kernel's log that tell how a turn is going.

The log also quotes the conversation, so every match starts at the beginning of a line.
"""

import json
import re
from typing import Literal, NamedTuple

from agyproxy.acp.parts import dig
from agyproxy.antigravity import phrases

# The kernel's own prefix, or the SDK's where that runs under Python's default logging.
_PREFIX = r"(?:[DIWEF]\d{4} [\d:.]+ +\d+ [^\s\]]+\] |[A-Z]+:[\w.]+:)"
_LINE = (
    rf"{_PREFIX}(?:Antigravity SDK error processing prompt for session (?P<failed>\S+)\s*$"
    r"|RAW WS MSG: (?=.{0,200}trajectoryStateUpdate)(?P<state>)"
    rf"|System step error \(HTTP 0\): (?P<empty>){re.escape(phrases.EMPTY_OUTPUT)}"
    r"|(?:harness stderr: Agent run failed: executor run failed: )?"
    rf"(?:(?P<died>)Harness process exited unexpectedly|(?P<checkpoint>){phrases.CHECKPOINT}))"
)


class LogSign(NamedTuple):
    kind: Literal["failed", "exception", "state", "empty", "died", "checkpoint"]
    #: None if the line doesn't say which session it is about.
    session_id: str | None = None
    #: The engine's state, on kernels before 1.4.0.
    state: str = ""
    error: str = ""


class LogReader:
    def __init__(self) -> None:
        #: The session whose traceback is being written.
        self._failed: str | None = None

    def read(self, line: str) -> LogSign | None:
        if self._failed and (raised := re.match(r"[\w.]*\bAntigravity\w*Error: ", line)):
            session_id, self._failed = self._failed, None
            return LogSign("exception", session_id, error=line[raised.end() :])
        found = re.match(_LINE, line)
        match found and found.lastgroup:
            case "failed" if found:
                self._failed = found["failed"]
                return LogSign("failed", self._failed)
            case "state" if found:
                return _state(line[found.end() :])
            case "empty":
                return LogSign("empty")
            case "died":
                return LogSign("died")
            case "checkpoint":
                return LogSign("checkpoint")
        return None


def _state(message: str) -> LogSign | None:
    try:
        update = dig(json.loads(message), "trajectoryStateUpdate")
    except (ValueError, RecursionError):
        return None
    # A session's main trajectory has the session's id. Those of its subagents have their own.
    trajectory, state = dig(update, "trajectoryId"), dig(update, "state")
    if isinstance(trajectory, str) and isinstance(state, str):
        return LogSign("state", trajectory, state, str(dig(update, "error") or ""))
    return None
