"""Whether a turn has background work. The engine ends all of it at a cancel."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agyproxy.acp.parts import ToolCallFields
from agyproxy.acp.updates import ToolCall
from agyproxy.acp.view import Session, View
from agyproxy.antigravity import phrases
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.antigravity.conversation.steps import UNFINISHED, Step, StepType

if TYPE_CHECKING:
    from agyproxy.antigravity.conversation.reader import Reader

_ROWS_OF_A_TYPE = 200


def running_commands(session: Session) -> list[ToolCallFields]:
    """The commands that have started and not ended. While the model acts, all are background."""
    asked = {d.tool_call.tool_call_id for each in session.attempts for d in each.dialogs}
    return [
        call
        for id, call in session.tool_calls.items()
        if call.kind == "execute" and id not in asked
    ]


def starts_subagent(call: ToolCall) -> bool:
    """Frames show when a subagent starts. Only the database shows that it has ended."""
    title = "" if call.kind == "execute" else (call.title or "").rstrip("?")
    return str(call.raw.get("name") or title).endswith(phrases.SUBAGENT_TOOLS)


async def has_stored_work(session: Session, view: View) -> bool | None:
    """Whether the database has a background command or a subagent at work. None if unreadable."""
    with contextlib.suppress(UnreadableError):
        if not (view.replaying or view.launch.remote):
            conversation = Conversation.find(session.id, view.launch.env)
            return await conversation.read(_at_work) if conversation else None
    return None


def _at_work(reader: "Reader") -> bool | None:
    if (prompt := reader.last(StepType.USER)) is None:
        return None

    def latest(kind: StepType) -> Iterator[Step]:
        yield from reader.steps(after=prompt.idx, limit=_ROWS_OF_A_TYPE, type=kind, backwards=True)

    if [step for step in latest(StepType.COMMAND) if step.task_id and step.status in UNFINISHED]:
        return True
    started = [each.conversation_id for s in latest(StepType.SUBAGENT) for each in s.subagents]
    # The engine reports a subagent's end in its own name. A subagent's own messages are not ends.
    ends = "".join(s.text[:300] for s in latest(StepType.SYSTEM_MESSAGE) if s.sender == "system")
    return any(id not in ends for id in started)
