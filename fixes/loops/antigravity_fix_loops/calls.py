"""The tool calls of one attempt. There is no I/O here."""

import attrs

from agyproxy import ToolCall, ToolUpdate
from agyproxy.antigravity import phrases
from agyproxy.antigravity.background import starts_subagent
from antigravity_fix_loops import actions
from antigravity_fix_loops.detector import Action, Detector, Loop

_NEVER_EXECUTED = "Tool call was approved but never executed."

#: Whose calls: the session's own agent, or else the subagent with this id.
MAIN = ""


@attrs.define(eq=False, repr=False)
class Calls:
    session_id: str
    repeats: int
    rounds: int
    on_engine: bool
    has_subagents: bool = False
    _announced: dict[str, ToolCall] = attrs.field(factory=dict, init=False)
    _detectors: dict[str, Detector] = attrs.field(factory=dict, init=False)

    def owner(self, call_id: str) -> str | None:
        """None if the id doesn't say, as that of a call that needed permission doesn't."""
        owner, colon, _ = call_id.rpartition(":")
        return None if not colon else MAIN if owner == self.session_id else owner

    def see(self, update: ToolUpdate) -> Loop | None:
        call_id = update.tool_call_id
        if isinstance(update, ToolCall):
            self._announced[call_id] = update
            self.has_subagents |= starts_subagent(update)
        call = self._announced.pop(call_id, None) if update.finished else None
        # These two are the kernel's tidying up at the end of a turn, not results.
        if call is None or (update.raw_output in (None, _NEVER_EXECUTED) and not self.on_engine):
            return None
        action = (actions.from_engine if self.on_engine else actions.from_frames)(call, update)
        if call_id.startswith(phrases.QUESTION_ID):
            action = Action.unique()
        return self.add(action._replace(title=call.title or ""), self.owner(call_id))

    def start_over(self) -> None:
        self._detectors.clear()

    def add(self, action: Action, owner: str | None) -> Loop | None:
        if owner is None and self.has_subagents:
            # Like calls from different agents are no loop.
            action = action._replace(exact=False)
        owner = owner or MAIN
        if owner not in self._detectors:
            self._detectors[owner] = Detector(self.repeats, self.rounds)
        return self._detectors[owner].add(action)
