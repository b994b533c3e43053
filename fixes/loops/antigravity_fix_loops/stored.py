"""A second opinion from the session's database, which has the real arguments and results."""

import contextlib
from typing import NamedTuple

from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.antigravity.conversation.steps import UNFINISHED, Step, StepType
from antigravity_fix_loops import actions
from antigravity_fix_loops.detector import LONGEST_CYCLE, Action, Detector, Loop

#: Timers and checks on background work. They send no frame, so only this shows them.
_WAITING_TOOLS = ("schedule", "manage_task", "manage_subagents")
_ROWS_ABOUT_SUBAGENTS = 200


class Findings(NamedTuple):
    #: The loop that the latest calls form, and how many calls were looked at.
    loop: Loop | None
    calls: int
    subagents_at_work: bool


async def examine(conversation: Conversation | None, repeats: int, rounds: int) -> Findings | None:
    """None if there is no database, or it shows no calls."""
    with contextlib.suppress(UnreadableError):
        if conversation:
            return await conversation.read(lambda reader: _examine(reader, repeats, rounds))
    return None


def _examine(reader: Reader, repeats: int, rounds: int) -> Findings | None:
    """Reads a bounded number of rows, however long the conversation is."""
    prompt = reader.last(StepType.USER)
    start = prompt.idx if prompt else -1
    # Each call has a reply before it, and perhaps a system message.
    limit = 3 * max(repeats, LONGEST_CYCLE * rounds)
    steps = list(reader.steps(after=start, limit=limit, backwards=True))
    found = [action for step in reversed(steps) if (action := _action(step))]
    detector, loop = Detector(repeats, rounds), None
    for action in found:
        loop = detector.add(action)
    return Findings(loop, len(found), _subagents_at_work(reader, start)) if found else None


def _action(step: Step) -> Action | None:
    if step.type == StepType.SYSTEM_MESSAGE:
        return Action(step.idx, waits=True)
    if not step.call:
        return None
    name, arguments = step.call.name, step.call.arguments
    if name in _WAITING_TOOLS:
        return Action(step.idx, waits=True)
    if step.status in UNFINISHED:
        return None
    result = step.error or step.output
    if step.type == StepType.COMMAND:
        line = str(arguments.get("CommandLine"))
        return actions.command(line, arguments.get("Cwd"), result, step.exit_code)
    if step.type == StepType.MCP_TOOL:
        name = f"{arguments.get('ServerName')}_{arguments.get('ToolName')}"
        return actions.mcp_call(name, arguments.get("Arguments"), result or None)
    exact = step.type == StepType.EDIT or bool(result)
    return actions.other_call(name, arguments, result, exact=exact)


def _subagents_at_work(reader: Reader, start: int) -> bool:
    def latest(kind: StepType) -> list[Step]:
        return list(
            reader.steps(after=start, limit=_ROWS_ABOUT_SUBAGENTS, type=kind, backwards=True)
        )

    started = [each.conversation_id for s in latest(StepType.SUBAGENT) for each in s.subagents]
    if not started:
        return False
    # The engine reports a subagent's end in its own name. A subagent's own messages are not ends.
    ends = "".join(s.text[:300] for s in latest(StepType.SYSTEM_MESSAGE) if s.sender == "system")
    return any(id not in ends for id in started)
