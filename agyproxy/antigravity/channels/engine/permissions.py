"""Which calls are refused, which are free, and asking the user about the rest."""

import json
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import attrs

from agyproxy.acp.parts import Mode, PermissionOption
from agyproxy.acp.requests import PermissionResult, RequestPermission
from agyproxy.antigravity.channels.engine.calls import Call, RefusedError
from agyproxy.antigravity.channels.engine.store import Record
from agyproxy.antigravity.tool_filter import ToolFilter
from agyproxy.antigravity.tool_guard import BUILT_IN, Tool
from agyproxy.bus import RpcError

MODES = (
    Mode(id="default", name="Default", description="Asks before commands, edits and MCP tools"),
    Mode(id="auto_edit", name="Accept edits", description="Edits in the workspace don't ask"),
    Mode(id="plan", name="Plan", description="Reads only: nothing is written or run"),
    Mode(id="yolo", name="Approve all", description="Every tool runs without asking"),
)

_READS = ("view_file", "list_directory", "find_file", "search_directory")
_WEB = ("search_web", "read_url_content")
#: They act only through other calls, or on what the session itself has started.
_HARMLESS = ("ask_question", "manage_task", "invoke_subagent", "manage_subagents", "send_message")
#: No policy is asked about the calls of a subagent that the model has defined.
_GATED_SUBAGENTS = ("self", "research")
#: The engine reads arguments in any case, so one under another spelling could outweigh ours.
_SPELLINGS = ("CommandLine", "Cwd", "BypassSandbox", "Subagents", "TypeName", "Url")
_BY_FOLDED = {name.casefold(): name for name in _SPELLINGS}

_ONCE = PermissionOption(option_id="allow", name="Allow", kind="allow_once")
_ALWAYS = PermissionOption(option_id="always", name="Allow for this session", kind="allow_always")
_REJECT = PermissionOption(option_id="reject", name="Reject", kind="reject_once")


@attrs.define
class Gate:
    record: Record
    ask: Callable[[RequestPermission], Awaitable[PermissionResult]]
    workspaces: Sequence[str]
    #: Further folders that may be read unasked.
    readable: Sequence[str]
    tools: ToolFilter
    sandbox: bool
    _always: set[str] = attrs.Factory(set)

    def offers(self, name: str) -> bool:
        """Whether the session has this built-in tool."""

        def has(names: frozenset[str]) -> bool:
            return BUILT_IN.get(name, name) in {BUILT_IN.get(each, each) for each in names}

        name = "run_command" if name == "manage_task" else name
        listed = self.tools.enabled is None or has(self.tools.enabled)
        return self.record.cap is None and listed and not has(self.tools.disabled)

    def check(self, call: Call) -> None:
        """Raises `RefusedError` for what not even the user's approval allows."""
        cap, name = self.record.cap, call.built_in
        if call.server:
            tool = Tool(name=call.name, server=call.server)
            allowed = cap is None or tool.is_among(cap) or f"{call.server}/*" in cap
        else:
            allowed = self.offers(call.name)
        if not allowed:
            raise RefusedError("This tool is turned off in this session.")
        # Whether an MCP tool only reads is for the user to say, so those are asked about.
        if self.record.mode == "plan" and name not in (None, *_READS, *_WEB, *_HARMLESS):
            raise RefusedError("Plan mode is on, so nothing can be written or run.")
        keys = [key for each in (call.arguments, *call.subagents) for key in each] if name else []
        for key in keys:
            if (right := _BY_FOLDED.get(key.casefold().replace("_", ""), key)) != key:
                raise RefusedError(f"Write the argument {key} as {right}.")
        types = [each.get("TypeName") for each in call.subagents] or [None]
        if name == "invoke_subagent" and any(each not in _GATED_SUBAGENTS for each in types):
            raise RefusedError("Only subagents with the TypeName self or research can be started.")

    async def approve(self, call: Call) -> None:
        """Show the call, and return once it may run. Raises `RefusedError`."""
        self.check(call)
        if self._needs_asking(call):
            call.announce("pending")
            await self._ask(call)
            self.check(call)  # The mode may have changed meanwhile.
        call.announce("in_progress")

    def _needs_asking(self, call: Call) -> bool:
        mode, name = self.record.mode, call.built_in
        if self.sandbox and (self._is_outside(call) or call.leaves_sandbox):
            return True
        if mode == "yolo" or name in _HARMLESS:
            return False
        if not self._is_ordinary(call):
            return True
        if name in _READS or (mode == "auto_edit" and call.kind == "edit"):
            return False
        return mode == "plan" or self._scope(call) not in self._always

    def _is_outside(self, call: Call) -> bool:
        folders = [*self.workspaces, str(self.record.notes)]
        folders += self.readable if call.built_in in _READS else []
        return not all(_within(path, folders) for path in call.paths)

    def _is_ordinary(self, call: Call) -> bool:
        """Whether an earlier choice of the user's can cover it. Git runs what is in its folder."""
        if self._is_outside(call) or call.leaves_sandbox:
            return False
        written = call.paths if call.kind == "edit" else []
        return not any(".git" in Path(os.path.realpath(path).lower()).parts for path in written)

    def _scope(self, call: Call) -> str:
        """What "for this session" covers: one tool, and of commands and addresses only that one."""
        named = [call.arguments.get(key) for key in ("CommandLine", "Cwd", "Url")]
        return json.dumps([call.server, call.name, [] if call.server else named])

    async def _ask(self, call: Call) -> None:
        lasting = self._is_ordinary(call) and self.record.mode != "plan"
        request = RequestPermission(
            session_id=self.record.id,
            tool_call=call.fields(),
            options=[_ONCE, _ALWAYS, _REJECT] if lasting else [_ONCE, _REJECT],
        )
        try:
            result = await self.ask(request)
        except RpcError:
            raise RefusedError("The user could not be asked, so this was not done.") from None
        if not request.allowed_by(result):
            raise RefusedError("Permission was refused, for this and any other way to do the same.")
        if result.option_id == _ALWAYS.option_id:
            self._always.add(self._scope(call))


def _within(path: str, folders: Sequence[str]) -> bool:
    if "\0" in path:
        raise RefusedError("A path can't hold a null character.")
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)
