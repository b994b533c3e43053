"""The engine's tool steps as the kernel shows them."""

import uuid
from pathlib import Path

from google.antigravity import types
from replay import KINDS, command_output
from wire import RpcError

_UNASKED = {"view_file", "ask_question", "schedule", "manage_task", "finish"}
_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]
_ALWAYS = {"optionId": "allow_always", "name": "Allow Always", "kind": "allow_always"}
_RISKY = _ALWAYS | {
    "name": "Allow Always (risky)",
    "_meta": {"agy.security.warning": {"severity": "high", "risk": "prompt_injection"}},
}
_CLIENT_WRITES = ("client_create_file", "client_edit_file")


class Tools:
    def __init__(self, session):
        self._session = session
        self._approved = []  # (name, announced fields) of calls that the engine has yet to start
        self._open = {}  # the engine's step id -> ACP id
        self._failed = set()  # the engine's ids of steps that another's error has closed

    async def permit(self, call):
        name = _name(call)
        saved = self._session.saved
        edit = KINDS.get(name) == "edit"
        arguments = {k: v for k, v in call.args.items() if k not in ("toolAction", "toolSummary")}
        always = {"tool": name, "server": call.server_name, "command": arguments.get("CommandLine")}
        unasked_modes = ("yolo", "auto_edit") if edit else ("yolo",)
        if saved.mode in unasked_modes or name in _UNASKED or always in saved.allowed:
            return True
        shown = {"toolCallId": uuid.uuid4().hex, "status": "pending"}
        shown |= self._describe(call, arguments.get("CommandLine", f"Run {name}?"), arguments)
        forever = [] if edit else [_RISKY if name == "run_command" else _ALWAYS]
        choice = await self._choose(shown, forever + _OPTIONS)
        if forever and choice == "allow_always":
            saved.allowed.append(always)
            saved.write()
        elif choice != "allow":
            self._close(shown["toolCallId"], "failed", rawOutput="Rejected by user")
            return False
        self._approved.append((name, shown))
        return True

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
        try:
            answer = await self._session.wire.request("session/request_permission", params)
        except RpcError:
            return None
        return answer.get("outcome", {}).get("optionId")

    def show(self, step):
        call = step.tool_calls[0]
        if step.id in self._failed:
            return
        if step.id not in self._open:
            self._start(step, call)
        if step.status == types.StepStatus.ERROR:
            self.fail_started(step.error)
        elif step.status == types.StepStatus.DONE and _name(call) not in _CLIENT_WRITES:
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
        shown = self._describe(call, arguments.get("command_line", f"Running {name}"), arguments)
        approved = next((entry for entry in self._approved if entry[0] == name), None)
        if approved:
            self._approved.remove(approved)
            if name in _CLIENT_WRITES:  # By now the disk may have the new text.
                shown["content"] = approved[1]["content"]
        call_id = self._open[step.id] = approved[1]["toolCallId"] if approved else step.id
        kind = "tool_call_update" if approved else "tool_call"
        self._session.update(
            {"sessionUpdate": kind, "toolCallId": call_id, "status": "in_progress", **shown}
        )

    def fail_started(self, reason):
        """The kernel cannot tell which call an error step belongs to, so it fails them all."""
        for call_id in self._open.values():
            self._close(call_id, "failed", rawOutput=reason)
        self._failed.update(self._open)
        self._open.clear()

    def end_turn(self, status):
        for call_id in self._open.values():
            self._close(call_id, status)
        for _, shown in self._approved:
            never = "Tool call was approved but never executed."
            self._close(shown["toolCallId"], "failed", rawOutput=never)
        self._failed.clear()
        self._open.clear()
        self._approved.clear()

    def _describe(self, call, title, arguments):
        name, server = _name(call), call.server_name
        if server and server not in self._session.eager_servers:
            return {
                "title": f"{server}_{name}",
                "kind": "other",
                "rawInput": {"arguments": arguments, **arguments},
                "_meta": {"mcp": {"tool": name, "server": server}, "is_mcp_tool_call": True},
            }
        shown = {"title": title, "kind": KINDS.get(name, "other"), "rawInput": arguments}
        path = call.canonical_path
        if name in _CLIENT_WRITES:
            path = arguments["target_file"]
            shown["content"] = [_diff(name, path, arguments["code_content"])]
        if path:
            shown["locations"] = [{"path": path}]
        return shown

    def _close(self, call_id, status, **more):
        self._session.update(
            {"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status, **more}
        )


def _name(call):
    name = getattr(call.name, "value", call.name)
    return "invoke_subagent" if name == "start_subagent" else name


def _diff(name, path, text):
    if name == "client_create_file":
        return {"path": path, "newText": text, "_meta": {"kind": "add"}, "type": "diff"}
    old = Path(path).read_text() if Path(path).is_file() else ""
    change = {"oldText": old, "newText": text, "_meta": {"kind": "modify"}}
    return {"path": path, **change, "type": "diff"}
