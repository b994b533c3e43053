"""What all tool calls share: the filter, the permission request, the frames and the row."""

import uuid

import attrs

from ._pipes import Json, compact
from ._replies import Replies
from ._steps import Kind, Status

_ONCE = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]
_ALWAYS = {"optionId": "allow_always", "name": "Allow Always", "kind": "allow_always"}
_WARNING = {
    "severity": "high",
    "risk": "prompt_injection",
    "title": "Allowing always can be risky",
    "message": "Untrusted files or tool output could contain a prompt injection that silently "
    "re-runs this action. This approval is scoped to the exact command and the current "
    "workspace only.",
}
_RISKY = _ALWAYS | {"name": "Allow Always (risky)", "_meta": {"agy.security.warning": _WARNING}}
_NEVER_EXECUTED = {"status": "failed", "rawOutput": "Tool call was approved but never executed."}


@attrs.define
class ToolStep:
    """A tool call's row in the database, and the id by which the client knows it."""

    step: Json
    id: str
    announced: bool = False


class ToolSteps(Replies):
    def can(self, tool: str) -> bool:
        """Whether the session's filter leaves the model this built-in tool."""
        return self._session.has_tool(tool) or not self._run.obeys_policy

    def _call(self, kind: Kind, name: str, arguments: Json, **fields: Json) -> ToolStep:
        call_id = f"call_{uuid.uuid4().int >> 64}"
        call = {"id": call_id, "name": name, "arguments": compact(arguments)}
        self._end_reply(call)
        step = self._begin(kind, Status.RUNNING, **fields)
        step["metadata"]["call"] = call
        self._save(step)
        return ToolStep(step, self._unasked_id(step))

    def _unasked_id(self, step: Json) -> str:
        return f"{self._trajectory}:{step['idx']}"

    async def _permit(self, call: ToolStep, shown: Json, *, always: Json | None = None) -> bool:
        """Ask, unless the mode or a saved choice allows it. Allow Always saves `always`."""
        session = self._session
        unasked = ("yolo", "auto_edit") if shown["kind"] == "edit" else ("yolo",)
        allowed = session.options.mode in unasked or always in session.allowed
        if allowed or not self._run.obeys_policy:
            return True
        forever = [_RISKY if shown["kind"] == "execute" else _ALWAYS] if always else []
        call.id = uuid.uuid4().hex
        choice = await self._choose(call, shown, forever + _ONCE)
        if always and choice == "allow_always":
            session.allowed.append(always)
            session.save()
        elif choice != "allow":
            self._fail(call, "Denied by user (*).", shown="Rejected by user")
            return False
        self._run.open_calls[call.id] = _NEVER_EXECUTED
        return True

    async def _choose(self, call: ToolStep, shown: Json, options: list[Json]) -> object:
        fields = {"toolCallId": call.id, "status": "pending", **shown}
        call.announced = True
        self._run.open_calls[call.id] = {"status": "failed"}
        self._session.update("tool_call", fields)
        self._log_step(call.step, "STATE_WAITING_FOR_USER", "TARGET_ENVIRONMENT", {})
        params = {"sessionId": self._session.id, "toolCall": fields, "options": options}
        result = await self._process.client.request("session/request_permission", params)
        outcome = result.get("outcome")
        return outcome.get("optionId") if isinstance(outcome, dict) else None

    def _start(self, call: ToolStep, shown: Json, logged: Json | None = None) -> None:
        fields = {"toolCallId": call.id, "status": "in_progress", **shown}
        if call.announced:
            self._report_usage()
        self._session.update("tool_call_update" if call.announced else "tool_call", fields)
        self._report_usage()
        self._run.open_calls[call.id] = {"status": "completed"}
        self._log_step(call.step, "STATE_ACTIVE", "TARGET_ENVIRONMENT", logged or {})

    def _fail(self, call: ToolStep, reason: str, *, shown: str | None = None) -> None:
        """End a call with an error step."""
        call.step["failure"] = {"message": reason}
        self._close(call, {"rawOutput": shown or reason}, failed=True)
        self._run.fail_started_calls(reason)

    def _close(self, call: ToolStep, shown: Json, *, failed: bool = False) -> None:
        self._report_usage()
        if self._run.open_calls.pop(call.id, None):  # An error step may have closed it.
            fields = {"toolCallId": call.id, "status": "failed" if failed else "completed"}
            self._session.update("tool_call_update", fields | shown)
        self._finish(call.step, Status.ERROR if failed else Status.DONE)
        self._log_step(
            call.step, "STATE_ERROR" if failed else "STATE_DONE", "TARGET_ENVIRONMENT", {}
        )
