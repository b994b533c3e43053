"""Which tool a call is, from what the agent says of it and what the engine has on disk."""

import os
import re
from collections.abc import Iterable
from typing import Self

import attrs

from agyproxy.acp.parts import ToolCallFields, dig
from agyproxy.acp.view import Session, View
from agyproxy.antigravity import phrases
from agyproxy.antigravity.home import conversations_dir
from agyproxy.antigravity.tool_filter import NO_FILTER, ToolFilter

#: The built-in tools, each with its other names. The kernel shows a new file as `edit_file`, and
#: `create_file` can overwrite, so those two count as one.
_BUILT_IN = {
    "run_command": (),
    "view_file": ("client_view_file", "read_file"),
    "edit_file": ("create_file", "client_edit_file", "client_create_file", "write_file"),
    "start_subagent": ("invoke_subagent",),
    "ask_question": (),
    "find_file": (),
    "finish": (),
    "generate_image": (),
    "list_directory": (),
    "read_url_content": (),
    "run_workflow": (),
    "schedule": (),
    "search_directory": (),
    "search_web": (),
}
#: From any name of a built-in tool to the one that `Tool.built_in` gives.
BUILT_IN = {name: tool for tool, others in _BUILT_IN.items() for name in (tool, *others)}

_BY_KIND = {"execute": "run_command", "read": "view_file", "search": "search_web"}
_BY_KIND |= {"fetch": "read_url_content"} | dict.fromkeys(("edit", "delete", "move"), "edit_file")
#: The model can't redefine these types. Any other passes no permission check in the engine.
_SUBAGENTS_THAT_ASK = ("self", "research")
#: The tool that agyproxy adds to an MCP server to collect the result of a long call.
_WAIT_TOOL = "agyproxy_wait"


@attrs.define(repr=False)
class Tool:
    """What an agent has said of the tool behind a call. None where it said nothing."""

    kind: str | None = None
    name: str | None = None
    #: The MCP server, if the tool is one of those.
    server: str | None = None
    paths: tuple[str, ...] = ()
    #: The command line, if the tool runs one.
    command: str | None = None

    @classmethod
    def of(cls, call: ToolCallFields) -> Self:
        diffs = [each for each in call.content or () if each.get("type") == "diff"]
        places = (*(call.locations or ()), *diffs)
        paths = tuple(dict.fromkeys(str(place.get("path")) for place in places))
        # The model writes the input, so that counts only where the agent's own words agree.
        titled_as = "/".join(str(dig(call.raw_input, key)) for key in ("ServerName", "ToolName"))
        agreed = call.kind == "other" and (call.title or "").partition(" ")[0] == titled_as
        wrapped = call.raw_input if agreed or call.raw.get("name") == "call_mcp_tool" else None
        for said in (call.meta.get("mcp"), call.meta, call.raw, wrapped):
            if server := _text(said, "server", "serverName", "mcpServerName", "ServerName"):
                name = _text(said, "tool", "toolName", "mcpToolName", "ToolName")
                return cls(call.kind, name, server, paths)
        if call.kind is None and call.tool_call_id.startswith(phrases.QUESTION_ID):
            return cls(name="ask_question")
        # A command's title is its command line, which can look like anything.
        title = call.title if call.title and call.kind not in (None, "execute") else ""
        titled = re.fullmatch(r"Run(?:ning)? ([\w.-]+)\??", title)
        name = _text(call.raw, "name") or (titled[1] if titled else None)
        command = _command_line(call) if call.kind == "execute" else None
        return cls(call.kind, name, None, paths, command)

    @property
    def built_in(self) -> str | None:
        """The built-in tool that this is, or that does the same."""
        if self.server:
            return None
        by_kind = _BY_KIND.get(self.kind or "")
        if by_kind in ("run_command", "edit_file"):
            return by_kind
        return BUILT_IN.get(self.name or "") or by_kind

    def is_among(self, mcp_tools: Iterable[str]) -> bool:
        """Whether this is one of these MCP tools, each named as server/tool.

        Older kernels don't name the server of a call that needed no permission, so there the
        tool's name has to do.
        """
        listed = (each.partition("/") for each in mcp_tools)
        return not self.built_in and any(
            self.server in (None, server) and self.name in (name, _WAIT_TOOL)
            for server, _, name in listed
        )

    def __str__(self) -> str:
        if self.server:
            return f"{self.server}/{self.name}"
        return self.name or self.built_in or "an unnamed tool"

    def __or__(self, later: Self) -> "Tool":
        said = {key: value for key, value in attrs.asdict(later, recurse=False).items() if value}
        return attrs.evolve(self, **said)

    def contradicts(self, other: Self) -> bool:
        names = [BUILT_IN.get(each.name or "", each.name) for each in (self, other)]
        pairs = [(self.kind, other.kind), (self.server, other.server), names]
        if any(ours and theirs and ours != theirs for ours, theirs in pairs):
            return True
        return bool((self.server and other.built_in) or (other.server and self.built_in))


def _text(said: object, *keys: str) -> str | None:
    return next((text for key in keys if isinstance(text := dig(said, key), str) and text), None)


def _command_line(call: ToolCallFields) -> str | None:
    if isinstance(words := dig(call.raw_input, "command"), list):
        return " ".join(map(str, words))
    return _text(call.raw_input, "CommandLine", "command_line", "command") or call.title


def starts_unchecked_subagent(call: ToolCallFields) -> bool:
    """Whether this call starts a subagent that may be one of the model's own making."""
    if Tool.of(call).built_in != "start_subagent":
        return False
    children = dig(call.raw_input, "Subagents")
    if not (children and isinstance(children, list)):
        return True
    return any(dig(child, "TypeName") not in _SUBAGENTS_THAT_ASK for child in children)


def mcp_tools(view: View, session: Session) -> dict[str, list[str]]:
    """The tools of each MCP server. The engine saves their schemas at a session's first prompt."""
    if not re.fullmatch(r"[\w-]+", session.id):
        return {}
    folder = conversations_dir(view.launch.env).parent / "brain" / session.id / "mcp"
    return {
        os.path.basename(server): sorted(n[:-5] for n in names if n.endswith(".json"))
        for server, _, names in os.walk(folder)
        if os.path.dirname(server) == str(folder)
    }


def candidates(view: View, session: Session, tool: Tool) -> list[Tool]:
    """Each tool that this may be. The kernel shows an eager MCP tool by its bare name."""
    opened = session.opened_by
    eager = dig(opened.meta, "antigravity", "eagerMcpServers") if opened else None
    if tool.server or tool.kind != "other" or not (opened and tool.name and eager):
        return [tool]
    if listed := mcp_tools(view, session):
        owners = [
            server for server, names in listed.items() if server in eager and tool.name in names
        ]
    else:
        owners = list(eager) if len(eager) == 1 else []
    found = [attrs.evolve(tool, server=server) for server in owners]
    # The tools for files and commands have kinds of their own, so this is none of them.
    may_be_built_in = tool.built_in not in (None, "view_file", "edit_file", "run_command")
    if may_be_built_in and (ToolFilter.requested(opened) or NO_FILTER).passes(tool.name):
        return [tool, *found] if listed else [tool]
    return found or [tool]


def acts_as(session: Session, tool: Tool) -> Tool:
    """The built-in tool that an MCP server's entry declares its tools to be like, or `tool`."""
    for server in session.opened_by.mcp_servers if session.opened_by and tool.server else ():
        name = _text(dig(server, "_meta", "agyproxy"), "actsAs")
        if server.get("name") == tool.server and name in BUILT_IN:
            return Tool(name=name)
    return tool
