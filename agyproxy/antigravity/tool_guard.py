"""The base of middleware that forbids tools: which tool a call is, and how it is stopped."""

import functools
import re
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import attrs

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.parts import ToolCallFields, dig
from agyproxy.acp.requests import (
    CreateTerminal,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    ReadTextFile,
    RequestPermission,
    WriteTextFile,
)
from agyproxy.acp.settings_adapter import settings_shown_to
from agyproxy.acp.turns import Turn
from agyproxy.acp.updates import ToolCall, ToolUpdate
from agyproxy.acp.view import Session
from agyproxy.antigravity import phrases
from agyproxy.antigravity.identity import is_kernel, kernel_version
from agyproxy.antigravity.tool_filter import SavedFilters, ToolFilter
from agyproxy.bus import Forward, RpcError, on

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
_MAX_CALLS_REMEMBERED = 2000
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

    @classmethod
    def of(cls, call: ToolCallFields) -> Self:
        paths = tuple(str(place.get("path")) for place in call.locations or ())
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
        return cls(call.kind, name, None, paths)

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
        said = {key: value for key, value in attrs.asdict(later).items() if value}
        return attrs.evolve(self, **said)

    def contradicts(self, other: Self) -> bool:
        names = [BUILT_IN.get(each.name or "", each.name) for each in (self, other)]
        pairs = [(self.kind, other.kind), (self.server, other.server), names]
        if any(ours and theirs and ours != theirs for ours, theirs in pairs):
            return True
        return bool((self.server and other.built_in) or (other.server and self.built_in))


def _text(said: object, *keys: str) -> str | None:
    return next((text for key in keys if isinstance(text := dig(said, key), str) and text), None)


@attrs.define(eq=False, repr=False)
class SeenCall:
    """A tool call that a guard has seen."""

    tool: Tool
    #: The turn that announced it.
    turn: Turn | None
    #: Whether its updates have named different tools.
    contradictory: bool = False


class _SeenCalls(dict[str, SeenCall]):
    """A session's latest calls, by id."""


class ToolGuard(Middleware):
    """Denies the permission requests, file access and terminals of the tools that `forbids`
    names, and cancels the turn if one of them starts anyway. This works on any agent.

    To have the kernel leave those tools out as well, open sessions with `open_narrowed`.
    """

    place: ClassVar[int] = Place.SESSION
    #: The subject of what the user is told: "Plan mode".
    rule: str

    def watches(self, session: Session) -> bool:
        """Whether anything is forbidden in this session."""
        raise NotImplementedError

    def forbids(self, session: Session, tool: Tool) -> bool:
        """Asked only about a session that is watched."""
        raise NotImplementedError

    @functools.cached_property
    def filters(self) -> SavedFilters:
        return SavedFilters(self.view)

    def without(self, *tools: str) -> ToolFilter:
        """The filter that turns these built-in tools off, by the names that this kernel knows."""
        names = {*tools, *(["create_file"] if "edit_file" in tools else [])}
        if kernel_version(self.view.agent) < (1, 4):
            names.discard("run_workflow")
        elif "start_subagent" in names:
            names.add("invoke_subagent")
        return ToolFilter(disabled=frozenset(names))

    async def open_narrowed(
        self,
        request: OpenSession,
        forward: Forward[OpenSession, OpenSessionResult],
        ours: ToolFilter,
    ) -> OpenSessionResult:
        """`SavedFilters.open` for the kernel. Other agents have no filter."""
        if is_kernel(self.view.agent):
            return await self.filters.open(request, forward, ours)
        return await forward(request)

    def require_filter(self, session: Session) -> None:
        """Refuse to go on in a session whose tools the kernel can't be told to leave out."""
        if is_kernel(self.view.agent) and not self.filters.replaceable(session):
            raise self.refusal(
                "can't be enforced here: this session's saved tool filter can't be read, and "
                "replacing it might allow more than it does. Start a new session"
            )

    def refusal(self, what: str) -> RpcError:
        return RpcError(f"{self.rule} {what}.", data={"kind": ErrorKind.POLICY})

    def call(self, session: Session, tool_call_id: str) -> SeenCall | None:
        calls = session.state(_SeenCalls)
        if tool_call_id not in calls and (begun := session.tool_calls.get(tool_call_id)):
            return SeenCall(Tool.of(begun), session.turn)
        return calls.get(tool_call_id)

    def stop(self, session: Session, tool: Tool) -> None:
        """Cancel the running turn if this tool, which has started, is forbidden."""
        turn = session.turn
        if turn and not turn.cancelled and self.forbids(session, tool):
            text = (
                f"{self.rule} cancelled the turn: {tool} had started, and may have had an effect."
            )
            self.tell(session.id, text, "error")
            self.cancel(turn)

    def stop_running_tools(self, session: Session) -> None:
        """Apply a rule that has just begun to the tools that are at work already."""
        for call in list(session.tool_calls.values()) if self.watches(session) else ():
            if call.status == "in_progress":
                self.stop(session, Tool.of(call))

    def mode_of(self, session: Session) -> str | None:
        """The session's mode, counting one that middleware nearer to the agent has added."""
        return settings_shown_to(self, session).mode

    @on
    def watch_tool(self, update: ToolUpdate) -> None:
        session = self.session(update)
        # What comes while the agent owes no answer is a replay.
        if not (session.attempt and self.watches(session)):
            return
        calls, tool = session.state(_SeenCalls), Tool.of(update)
        call = self.call(session, update.tool_call_id)
        if call is None or (isinstance(update, ToolCall) and call.turn is not session.turn):
            if tool == Tool() and not isinstance(update, ToolCall):
                return
            call = SeenCall(tool, session.turn)
        call.contradictory |= call.tool.contradicts(tool)
        call.tool |= tool
        calls[update.tool_call_id] = call
        if len(calls) > _MAX_CALLS_REMEMBERED:
            del calls[next(iter(calls))]
        if update.status not in (None, "pending", "failed"):
            self.stop(session, call.tool)

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        if self._denies(request):
            return request.denial()
        result = await forward(request)
        # The rule may have begun while the dialog was open.
        return request.denial() if request.allowed_by(result) and self._denies(request) else result

    def _denies(self, request: RequestPermission) -> bool:
        session = self.session(request)
        if not self.watches(session):
            return False
        asked, call = Tool.of(request.tool_call), self.call(session, request.tool_call.tool_call_id)
        for tool in (call.tool | asked, asked | call.tool) if call else (asked,):
            if self.forbids(session, tool):
                self.tell(session.id, f"{self.rule} denied {tool}.", "warning")
                return True
        return False

    @on
    async def use_editor(
        self, request: ReadTextFile | WriteTextFile | CreateTerminal, forward: Forward[Any, Any]
    ) -> Any:
        if isinstance(request, WriteTextFile):
            tool = Tool("edit", paths=(request.path,))
        else:
            tool = Tool("read" if isinstance(request, ReadTextFile) else "execute")
        session = self.session(request)
        if self.watches(session) and self.forbids(session, tool):
            self.tell(session.id, f"{self.rule} denied {request.method}.", "warning")
            raise self.refusal(f"does not allow {request.method}")
        return await forward(request)

    def deleted(self, session_id: str) -> None:
        self.filters.forget(session_id)
