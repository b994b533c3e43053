"""A tool call, and how the editor is shown it."""

import json
import os
import uuid
from collections.abc import Callable
from typing import Any

import attrs

from agyproxy.acp.parts import ToolCallFields
from agyproxy.acp.updates import ToolCall, ToolCallUpdate, Update
from agyproxy.bus import JSON

#: By the names that the engine's policy uses: ACP's kind, the title's verb, and the main argument.
_TOOLS = {
    "run_command": ("execute", "", "CommandLine"),
    "view_file": ("read", "Read", "AbsolutePath"),
    "create_file": ("edit", "Write", "TargetFile"),
    "edit_file": ("edit", "Edit", "TargetFile"),
    "list_directory": ("read", "List", "DirectoryPath"),
    "find_file": ("search", "Find", "Pattern"),
    "search_directory": ("search", "Search for", "Query"),
    "search_web": ("fetch", "Search the web for", "query"),
    "read_url_content": ("fetch", "Fetch", "Url"),
    "invoke_subagent": ("think", "Start subagent:", ""),
    "ask_question": ("other", "Ask a question", ""),
    "manage_task": ("other", "Background commands:", "Action"),
}
_PATHS = ("AbsolutePath", "TargetFile", "DirectoryPath", "SearchDirectory", "SearchPath")
_MAX_OUTPUT = 64_000


class RefusedError(Exception):
    """A call that is not carried out. The argument tells the model, and the user, why."""


@attrs.frozen
class Stage:
    """Where a session's calls are shown."""

    session_id: str
    cwd: str
    #: Sends an update, and keeps it in the history unless told that it is passing.
    show: Callable[[Update, bool], None]


@attrs.define(eq=False)
class Call:
    stage: Stage
    name: str
    arguments: JSON
    #: The MCP server, if the tool is one of those.
    server: str = ""
    #: The id of the agent that calls: the session's, or a subagent's.
    agent: str = ""
    #: Its row in the database. A subagent has none.
    row: int | None = None
    #: Servers repeat their own ids from one reply to the next.
    id: str = attrs.Factory(lambda: f"call_{uuid.uuid4().hex[:16]}")
    #: A diff, for an edit.
    content: list[JSON] = attrs.Factory(list)
    status: str | None = None

    @property
    def built_in(self) -> str | None:
        return None if self.server else self.name

    @property
    def kind(self) -> str:
        return _TOOLS.get(self.built_in or "", ("other",))[0]

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def paths(self) -> list[str]:
        """The files and folders that it works on."""
        named = [] if self.server else filter(None, map(self.arguments.get, _PATHS))
        plain = (str(each).removeprefix("file://") for each in named)
        expanded = (os.path.expanduser(each) if each[:2] == "~/" else each for each in plain)
        return [os.path.join(self.stage.cwd, each) for each in expanded]

    @property
    def title(self) -> str:
        if self.built_in not in _TOOLS:
            return f"{self.server}/{self.name}" if self.server else self.name
        _, verb, key = _TOOLS[self.name]
        subject = str(self.arguments.get(key) or "")
        if key in _PATHS:
            subject = subject.removeprefix(os.path.join(self.stage.cwd, ""))
        elif self.name == "invoke_subagent":
            subject = ", ".join(str(each.get("Role", "")) for each in self.subagents)
        elif self.leaves_sandbox:
            verb = "Outside the sandbox:"
        return f"{verb} {subject}".strip() or self.name

    @property
    def subagents(self) -> list[JSON]:
        listed = self.arguments.get("Subagents")
        return [e if isinstance(e, dict) else {} for e in listed] if type(listed) is list else []

    @property
    def leaves_sandbox(self) -> bool:
        asked = self.arguments.get("BypassSandbox", False) is not False
        return asked and self.built_in == "run_command"

    def fields(self) -> ToolCallFields:
        """All that a permission dialog shows."""
        mcp = {"_meta": {"mcp": {"server": self.server, "tool": self.name}}} if self.server else {}
        return ToolCallFields.from_json(
            {
                "toolCallId": self.id,
                "title": self.title,
                "name": self.name,
                "kind": self.kind,
                "status": self.status or "pending",
                "rawInput": self.arguments,
                "locations": [{"path": path} for path in self.paths],
                "content": self.content,
                **mcp,
            }
        )

    def announce(self, status: str) -> None:
        if self.status is None:
            self.status = status
            call = ToolCall.from_json(self.fields().to_json(), session_id=self.stage.session_id)
            self.stage.show(call, False)
        elif not self.finished and status != self.status:
            self._update(status)

    def progress(self, output: str) -> None:
        """Show what a command has printed so far."""
        if not self.finished:
            self._update("in_progress", passing=True, **_printed(output, None))

    def finish(self, text: str = "", *, failed: bool = False) -> None:
        self.announce("pending" if failed else "in_progress")
        if not self.finished:
            kept = [] if failed else self.content
            content: dict[str, Any] = (
                {"content": [*kept, _text(text[:_MAX_OUTPUT])]} if text else {}
            )
            self._update("failed" if failed else "completed", **content)

    def exit(self, output: str, code: int | None) -> None:
        """A command has ended; with no code if it was stopped."""
        if not self.finished:
            self._update("completed" if code == 0 else "failed", **_printed(output, code))

    def _update(self, status: str, passing: bool = False, **fields: Any) -> None:
        self.status, session_id = status, self.stage.session_id
        update = ToolCallUpdate(
            session_id=session_id, tool_call_id=self.id, status=status, **fields
        )
        self.stage.show(update, passing)


def parse_arguments(text: str) -> JSON:
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": text}


def _text(text: str) -> JSON:
    return {"type": "content", "content": {"type": "text", "text": text}}


def _printed(output: str, code: int | None) -> dict[str, Any]:
    output = output[-_MAX_OUTPUT:].replace("\r\n", "\n")
    raw = {"combinedOutput": output} | ({} if code is None else {"exitCode": code})
    return {"raw_output": raw}
