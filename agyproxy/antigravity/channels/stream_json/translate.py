"""From the lines that one `agy` process prints to ACP. There is no I/O here.

The format shifts between releases, so whatever is unknown or of the wrong type is passed over.
"""

import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import attrs

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import AUTH_REQUIRED
from agyproxy.acp.updates import AgentMessageChunk, Notice, ToolCall, ToolCallUpdate, Update
from agyproxy.antigravity.failures import Failure
from agyproxy.bus import JSON, RpcError

_T = TypeVar("_T")

_USAGE = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "thinking_tokens": "thoughtTokens",
    "cache_read_tokens": "cachedReadTokens",
    "total_tokens": "totalTokens",
}
_TOOLS_BY_KIND = {
    "execute": ("run_command",),
    "read": ("read_file", "view_file", "list_dir"),
    "edit": ("edit_file", "write_file", "write_to_file", "create_file", "replace_file_content"),
    "search": ("grep_search", "find_by_name", "search_web"),
    "fetch": ("read_url_content",),
}
_KINDS = {tool: kind for kind, tools in _TOOLS_BY_KIND.items() for tool in tools}
_KINDS_OF_ACTIONS = {"command": "execute", "read_file": "read", "write_file": "edit"}
_PATH_KEYS = ("Path", "AbsolutePath", "TargetFile", "SearchPath", "DirectoryPath")
_MAX_OPEN_CALLS = 1000


@attrs.frozen
class Started:
    conversation: str
    approves_all: bool


@attrs.frozen
class Stepped:
    """The conversation has its first step from this process, so `agy` can resume it."""


@attrs.frozen
class ToolUsed:
    #: "server/tool" for an MCP tool, else the built-in's name.
    name: str
    is_mcp: bool


@attrs.frozen
class Ended:
    usage: JSON | None
    #: Why the turn failed, if it did.
    error: str | None = None


Event = Update | Started | Stepped | ToolUsed | Ended


@attrs.define(eq=False)
class Translator:
    session_id: str
    _conversation: str = ""
    _stepped: bool = False
    #: The kind of each tool call that the editor takes to be running.
    _open: dict[str, str] = attrs.Factory(dict)
    #: Calls that ended DONE with no output. So may a refused one, which only the result reveals.
    _doubtful: list[str] = attrs.Factory(list)
    _usage: collections.Counter[str] = attrs.Factory(collections.Counter)
    _spoke: bool = False
    _failed_attempts: int = 0

    def feed(self, line: bytes) -> list[Event]:
        try:
            event = json.loads(line, parse_constant=str)
        except (ValueError, RecursionError):
            return []
        match event:
            case {"event": "init"}:
                self._conversation = _member(event, "conversation_id", str)
                approves_all = dig(event, "init", "permission_mode") == "always-proceed"
                return [Started(self._conversation, approves_all)]
            case {"event": "step_update", "step_update": dict(step)}:
                return list(self._step(step))
            case {"event": "result"}:
                return list(self._result(_member(event, "result", dict)))
        return []

    def gone(self) -> list[Update]:
        """The process has ended, and with it all that it was running."""
        return [self._close(id, "failed", "agy ended first.") for id in list(self._open)]

    def _step(self, step: JSON) -> Iterator[Event]:
        if not self._stepped:
            self._stepped = True
            yield Stepped()
        step_type = step.get("step_type")
        for theirs, ours in _USAGE.items():
            if isinstance(step.get("usage"), dict) and step.get("state") != "ACTIVE":
                self._usage[ours] += max(_member(step["usage"], theirs, int), 0)
        if step_type in ("tool", "subagent"):
            yield from self._tool(step)
        elif step_type == "agent_response":
            yield from self._settle_doubtful(())
            if text := _member(step, "text_delta", str):
                self._spoke = True
                yield AgentMessageChunk(session_id=self.session_id, text=text)
        elif step_type == "error_message":
            self._failed_attempts += 1
            if self._failed_attempts == 2:
                yield self._warning("Requests to the model are failing, and agy is retrying.")

    def _tool(self, step: JSON) -> Iterator[Event]:
        id = f"{self._conversation}:{_member(step, 'step_index', int)}"
        info = _member(step, "tool_info", dict)
        if id not in self._open:
            name = _member(step, "tool_name", str) or _member(info, "name", str)
            parameters = _member(info, "parameters", dict) or _member(step, "subagent_info", dict)
            yield from self._announce(id, name or step["step_type"], parameters)
        state, output = step.get("state"), info.get("output")
        if state == "ERROR" or info.get("error"):
            yield self._close(id, "failed", _member(info.get("error"), "message", str))
        elif state == "DONE" and output:
            yield self._close(id, "completed", output if type(output) is str else str(output))
        elif state == "DONE" and id not in self._doubtful:
            self._doubtful.append(id)

    def _announce(self, id: str, name: str, parameters: JSON) -> Iterator[Event]:
        if len(self._open) >= _MAX_OPEN_CALLS:
            yield self._close(next(iter(self._open)), "failed", "agy never reported its end.")
        kind = self._open[id] = _KINDS.get(name, "other")
        paths = [path for key in _PATH_KEYS if (path := _member(parameters, key, str))]
        if is_mcp := name == "call_mcp_tool":
            name = "/".join(_member(parameters, key, str) for key in ("ServerName", "ToolName"))
        subject = _member(parameters, "Query", str) or "".join(paths[:1])
        yield ToolCall(
            session_id=self.session_id,
            tool_call_id=id,
            title=_member(parameters, "CommandLine", str) or f"{name} {subject}".strip(),
            kind=kind,
            status="in_progress",
            locations=[{"path": path} for path in paths] or None,
            raw_input=parameters,
        )
        yield ToolUsed(name, is_mcp)

    def _close(self, id: str, status: str, text: str = "") -> ToolCallUpdate:
        del self._open[id]
        if id in self._doubtful:
            self._doubtful.remove(id)
        content = [{"type": "content", "content": {"type": "text", "text": text}}]
        return ToolCallUpdate(
            session_id=self.session_id,
            tool_call_id=id,
            status=status,
            content=content if text else None,
        )

    def _settle_doubtful(self, denied: Sequence[object]) -> Iterator[Update]:
        kinds = {_KINDS_OF_ACTIONS.get(_member(each, "action", str)) for each in denied}
        for id in list(self._doubtful):
            if None in kinds or self._open[id] in kinds:
                yield self._close(id, "failed", "Permission was refused.")
            else:
                yield self._close(id, "completed")

    def _result(self, result: JSON) -> Iterator[Event]:
        denied = _member(result, "denied_actions", list)
        yield from self._settle_doubtful(denied)
        error = None
        if result.get("status") != "SUCCESS":
            reason = _member(result, "error", str) or _member(result, "finished_reason", str)
            error = reason or f"agy ended the turn with the status {result.get('status')!r}."
        elif not self._spoke and (text := _member(result, "response", str)):
            yield AgentMessageChunk(session_id=self.session_id, text=text)
        if denied:
            names = (_member(d, "display_name", str) or _member(d, "action", str) for d in denied)
            yield self._warning(
                f"The turn ended early: agy refused {', '.join(filter(None, names)) or 'a tool'}.",
                "It can't ask for permission on this channel. Allow the action in agy's "
                "settings.json, or choose a mode that approves it.",
            )
        # The result's own counts are those of the whole conversation.
        usage = dict(self._usage) or None
        self._usage.clear()
        self._spoke, self._failed_attempts = False, 0
        yield Ended(usage, error)

    def _warning(self, title: str, description: str | None = None) -> Notice:
        return Notice(
            session_id=self.session_id, severity="warning", title=title, description=description
        )


def to_error(message: str, log: Sequence[str]) -> RpcError:
    """The answer to a prompt that failed. `log` is the end of `agy`'s stderr."""
    if message.startswith("authentication failed"):
        return RpcError(f"Authentication required: {message}", code=AUTH_REQUIRED)
    codes = [_error_code(line) for line in log if line.startswith("AGY_ERROR: ")]
    return Failure.of(message, code=codes[-1] if codes else None).to_error()


def _error_code(line: str) -> int | None:
    try:
        return _member(json.loads(line.partition(" ")[2]), "error_code", int) or None
    except (ValueError, RecursionError):
        return None


def _member(parent: Any, key: str, kind: type[_T]) -> _T:
    """The member if it is a `kind`, and else an empty one."""
    value = dig(parent, key)
    return value if type(value) is kind else kind()
