"""Hints in the kernel's log. It also quotes the conversation, so every match is anchored."""

import json
import re

from agyproxy import dig

DONE_CH = "could not find doneCh for checkpoint"
ENGINE_DIED = "Harness process exited unexpectedly"

_PREFIX = r"(?:[DIWEF]\d{4} [\d:.]+ +\d+ [^\s\]]+\] |[A-Z]+:[\w.]+:)"
_WRAPPERS = r"(?:harness stderr: Agent run failed: executor run failed: )?"


def state_change(line: str) -> tuple[str, str, str] | None:
    """The trajectory, its new state and its error, if that is what `line` reports.

    A session's main trajectory has the session's id.
    """
    if "trajectoryStateUpdate" not in line[:200]:
        return None
    start = re.match(_PREFIX + "RAW WS MSG: ", line)
    try:
        update = dig(json.loads(line[start.end() :]), "trajectoryStateUpdate") if start else None
    except ValueError:
        return None
    trajectory, state = dig(update, "trajectoryId"), dig(update, "state")
    if isinstance(trajectory, str) and isinstance(state, str):
        return trajectory, state, str(dig(update, "error") or "")
    return None


def reports(line: str, failure: str) -> bool:
    """Whether `line` is the kernel's or the engine's own report of `failure`."""
    return failure in line[:300] and bool(re.match(_PREFIX + _WRAPPERS + re.escape(failure), line))
