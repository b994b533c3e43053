"""The engine's tool steps as the kernel shows them."""

import uuid

from google.antigravity import types
from replay import KINDS, command_output

_UNASKED = {"view_file", "ask_question", "schedule", "manage_task", "finish"}
_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]


class Tools:
    def __init__(self, session):
        self._session = session
        self._approved = []  # (name, ACP id) of calls that the engine has yet to start
        self._open = {}  # the engine's step id -> ACP id

    async def permit(self, call):
        name = _name(call)
        mode = self._session.mode
        edit = KINDS.get(name) == "edit"
        if mode == "yolo" or name in _UNASKED or (edit and mode == "auto_edit"):
            return True
        arguments = {k: v for k, v in call.args.items() if k not in ("toolAction", "toolSummary")}
        shown = {"toolCallId": uuid.uuid4().hex, "status": "pending"}
        shown |= _describe(call, arguments.get("CommandLine", f"Run {name}?"), arguments)
        if await self._choose(shown, _OPTIONS) == "allow":
            self._approved.append((name, shown["toolCallId"]))
            return True
        self._close(shown["toolCallId"], "failed", rawOutput="Rejected by user")
        return False

    async def ask(self, spec):
        return types.QuestionHookResult(responses=[await self._ask(q) for q in spec.questions])

    async def _ask(self, entry):
        call_id = f"interaction_{uuid.uuid4().hex[:8]}"
        shown = {
            "toolCallId": call_id,
            "title": entry.question,
            "status": "pending",
            "rawInput": {},
        }
        options = [{"optionId": o.id, "name": o.text, "kind": "allow_once"} for o in entry.options]
        if chosen := await self._choose(shown, options):
            self._close(call_id, "completed", rawOutput="Response received")
            return types.QuestionResponse(selected_option_ids=[chosen])
        self._close(call_id, "failed", rawOutput="Interaction cancelled")
        return types.QuestionResponse(skipped=True)

    async def _choose(self, shown, options):
        self._session.update({"sessionUpdate": "tool_call", **shown})
        params = {"sessionId": self._session.id, "toolCall": shown, "options": options}
        answer = await self._session.wire.request("session/request_permission", params)
        return answer.get("outcome", {}).get("optionId")

    def show(self, step):
        call = step.tool_calls[0]
        if step.id not in self._open:
            self._start(step, call)
        if step.status == types.StepStatus.ERROR:
            self._close(self._open.pop(step.id), "failed", rawOutput=step.error)
        elif step.status == types.StepStatus.DONE:
            output = step.content or "Tool execution"
            if _name(call) == "run_command":
                fields = ("command_line", "working_dir", "combined_output")
                texts = [call.args.get(field, "") for field in fields]
                output = command_output(*texts, call.args.get("exit_code", 0))
            self._close(self._open.pop(step.id), "completed", rawOutput=output)

    def _start(self, step, call):
        name = _name(call)
        results = ("combined_output", "exit_code")
        arguments = {k: v for k, v in call.args.items() if k not in results}
        shown = _describe(call, arguments.get("command_line", f"Running {name}"), arguments)
        approved = next((entry for entry in self._approved if entry[0] == name), None)
        if approved:
            self._approved.remove(approved)
        call_id = self._open[step.id] = approved[1] if approved else step.id
        kind = "tool_call_update" if approved else "tool_call"
        self._session.update(
            {"sessionUpdate": kind, "toolCallId": call_id, "status": "in_progress", **shown}
        )

    def end_turn(self, status):
        for call_id in self._open.values():
            self._close(call_id, status)
        for _, call_id in self._approved:
            self._close(call_id, "failed", rawOutput="Tool call was approved but never executed.")
        self._open.clear()
        self._approved.clear()

    def _close(self, call_id, status, **more):
        self._session.update(
            {"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status, **more}
        )


def _name(call):
    name = getattr(call.name, "value", call.name)
    return "invoke_subagent" if name == "start_subagent" else name


def _describe(call, title, arguments):
    name = _name(call)
    if call.server_name:
        return {
            "title": f"{call.server_name}_{name}",
            "kind": "other",
            "rawInput": {"arguments": arguments, **arguments},
            "_meta": {"mcp": {"tool": name, "server": call.server_name}, "is_mcp_tool_call": True},
        }
    shown = {"title": title, "kind": KINDS.get(name, "other"), "rawInput": arguments}
    if call.canonical_path:
        shown["locations"] = [{"path": call.canonical_path}]
    return shown
