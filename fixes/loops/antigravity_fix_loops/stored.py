"""A second opinion from the session's database, which has the real arguments and results."""

import contextlib
from typing import NamedTuple

from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.antigravity.conversation.steps import UNFINISHED, Step, StepType
from antigravity_fix_loops import actions
from antigravity_fix_loops.detector import LONGEST_CYCLE, Action, Detector, Loop

#: Search in files, list a folder, find. Their results aren't decoded, but the same arguments give
#: the same result unless another call has changed something.
_LOOKS_AT_FILES = (7, 9, 25)


class Findings(NamedTuple):
    #: The loop that the latest calls form, and how many calls were looked at.
    loop: Loop | None
    calls: int


async def examine(conversation: Conversation | None, fresh: Detector, most: int) -> Findings | None:
    """Looks back over `most` rounds. None if there is no database, or it shows no calls."""
    with contextlib.suppress(UnreadableError):
        if conversation:
            return await conversation.read(lambda reader: _examine(reader, fresh, most))
    return None


def _examine(reader: Reader, detector: Detector, most: int) -> Findings | None:
    """Reads a bounded number of rows, however long the conversation is."""
    prompt = reader.last(StepType.USER)
    start = prompt.idx if prompt else -1
    # Each call has a reply before it, and perhaps a system message.
    limit = 3 * LONGEST_CYCLE * most
    steps = list(reader.steps(after=start, limit=limit, backwards=True))
    found = [action for step in reversed(steps) if (action := _action(step))]
    loop = None
    for action in found:
        loop = detector.add(action)
    return Findings(loop, len(found)) if found else None


def _action(step: Step) -> Action | None:
    if step.type == StepType.SYSTEM_MESSAGE:
        return Action.unique()
    if not step.call:
        return None
    name, arguments = step.call.name, step.call.arguments
    if name in actions.WAITING_TOOLS:  # The kernel sends no frame for these.
        return Action.unique()
    if step.status in UNFINISHED:
        return None
    result = step.error or step.output
    if step.type == StepType.COMMAND:
        line = str(arguments.get("CommandLine"))
        return actions.command(line, arguments.get("Cwd"), result, step.exit_code)
    if step.type == StepType.MCP_TOOL:
        name = f"{arguments.get('ServerName')}_{arguments.get('ToolName')}"
        return actions.mcp_call(name, arguments.get("Arguments"), result or None)
    exact = step.type in (StepType.EDIT, *_LOOKS_AT_FILES) or bool(result)
    return actions.other_call(name, arguments, result, exact=exact)
