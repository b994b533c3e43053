"""The kernel's tool filter is easy to lose, covers only built-in tools, and nothing checks it."""

from collections.abc import Sequence
from typing import Any

import attrs

from agyproxy import (
    Forward,
    Initialize,
    InitializeResult,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    Session,
    dig,
    on,
    option,
)
from agyproxy.antigravity import is_engine, is_kernel, is_stream_json, kernel_version
from agyproxy.antigravity.tool_filter import NO_FILTER, ToolFilter
from agyproxy.antigravity.tool_guard import BUILT_IN, Tool, ToolGuard
from agyproxy.errors import unknown
from agyproxy.records import SessionRecords
from antigravity_fix_tool_policy import caps
from antigravity_fix_tool_policy.listing import Given, ToolListing

#: From this release on, the kernel writes a skill into the cwd of a session that has the tool.
_WRITES_SKILL_FROM = (1, 4, 2)
_PREFER = (
    "The user's editor provides tools through these MCP servers: {}. Where one of them does the "
    "job, use it rather than a built-in tool."
)
#: About as much text as the engine keeps of a whole conversation.
_WHOLE_RESULT_BYTES = 1 << 20
_NO_BUILT_INS = ToolFilter(enabled=frozenset())
_RECORDS = SessionRecords("tool-policy")


def _built_in_names(options: object, field: object, names: Sequence[str]) -> None:
    for name in names:
        if name != "all" and name not in BUILT_IN:
            raise unknown("built-in tool", name, ["all", *BUILT_IN])


def _exact_names(options: object, field: object, names: caps.Cap) -> None:
    caps.check(names)


def _without_files(request: OpenSession) -> OpenSession:
    """The model reads MCP schemas and large results with `view_file`, unless they come inline."""
    theirs: dict[str, Any] = request.meta.get("antigravity") or {}
    names = [*(theirs.get("eagerMcpServers") or ()), *(s.get("name") for s in request.mcp_servers)]
    ours = {"mcpMaxOutputBytes": _WHOLE_RESULT_BYTES, **theirs}
    ours["eagerMcpServers"] = list(dict.fromkeys(names))
    return attrs.evolve(request, meta={**request.meta, "antigravity": ours})


@attrs.define(eq=False, repr=False)
class _SessionPolicy:
    #: The cap that the editor has put on this session.
    cap: caps.Cap = None
    #: A further one, which lasts until the editor next opens the session.
    run_cap: caps.Cap = None
    #: What the model has yet to be told, where it can't go into the system prompt.
    note: str | None = None


class ToolPolicy(ToolGuard):
    """Turn built-in tools off, or cap sessions to a list of MCP tools."""

    # `system-prompt` writes the text that `prefer_editor_tools` adds to.
    after = ("system-prompt",)
    place = Place.SESSION + 1
    holds_on_stream_json = True
    needs = (*ToolGuard.needs, ToolListing)
    rule = "The tool policy"

    @attrs.frozen
    class Options:
        disable: Sequence[str] = option(
            (), "Built-in tools to turn off, or all", validator=_built_in_names
        )
        mcp_tools: Sequence[str] | None = option(
            None, "Allow these tools, as server/tool, and no others", validator=_exact_names
        )
        prefer_editor_tools: bool = option(False, "Ask the model to prefer the editor's MCP tools")
        check_permissions: bool = option(
            False, "Deny a permission request that contradicts its tool call, or is out of date"
        )
        workflows: bool = option(
            False, "Keep run_workflow, although it makes the kernel write into the workspace"
        )

    options: Options

    async def start(self) -> None:
        options = self.options
        self._all_off = "all" in options.disable or options.mcp_tools is not None
        self._off = {BUILT_IN[name] for name in options.disable if name != "all"}
        # With nothing to enforce, there is no reason to refuse a message that can't be read.
        self.enforcing = self._all_off or bool(self._off) or options.check_permissions

    def applies(self) -> bool:
        # On any agent and in any version, an editor may ask for a cap.
        return True

    def watches(self, session: Session) -> bool:
        return self.options.check_permissions or self._restricts(session)

    def _restricts(self, session: Session) -> bool:
        return self._all_off or bool(self._off) or self._cap(session) is not None

    def _cap(self, session: Session) -> caps.Cap:
        policy = session.state(_SessionPolicy)
        return caps.narrowest(self.options.mcp_tools, policy.cap, policy.run_cap)

    def forbids(self, session: Session, tool: Tool) -> bool:
        cap = self._cap(session)
        if tool.built_in == "ask_question":
            # A question has no effect, and only the user may answer it.
            return False
        if tool.built_in:
            return cap is not None or self._is_off(tool.built_in)
        # Older kernels give only the name of an MCP tool that needed no permission.
        if tool.server or (tool.name and is_kernel(self.view.agent)):
            return cap is not None and not tool.is_among(cap)
        return (cap is not None or self._all_off) and tool.kind != "think"

    def _is_off(self, built_in: str) -> bool:
        return self._all_off or built_in in self._off

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        # The kernel's filter misses the tools that it adds for an editor that offers its files.
        tools = {"readTextFile": "view_file", "writeTextFile": "edit_file"}
        hidden = [key for key in tools if self._is_off(tools[key]) and request.supports("fs", key)]
        if hidden:
            offered = request.client_capabilities
            files = offered["fs"] | dict.fromkeys(hidden, False)
            request = attrs.evolve(request, client_capabilities={**offered, "fs": files})
        result = await forward(request)
        if self.enforcing and result.protocol_version != 1:
            raise self.refusal(f"can't be enforced on ACP version {result.protocol_version}")
        return result

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        asked, run_cap = (caps.requested(request, key) for key in ("allowedTools", "runTools"))
        servers = [str(server.get("name")) for server in request.mcp_servers]
        if request.session_id:
            asked = self._keep_cap(self.session(request.session_id), asked)
        if (cap := caps.narrowest(self.options.mcp_tools, asked, run_cap)) is not None:
            if (version := self.view.protocol_version) != 1:
                raise self.refusal(f"can't be enforced on ACP version {version}")
            self.enforcing = True
            request = self._capped(request, cap)
        if is_stream_json(self.view.agent):
            request = self._for_stream_json(request, cap)
        note = None
        if self.options.prefer_editor_tools and request.mcp_servers:
            request, note = self._prefer(request)
        ours = self._filter(request, cap)
        if request.mcp_servers and is_kernel(self.view.agent) and not ours.passes("view_file"):
            request = _without_files(request)
        if is_engine(self.view.agent):  # It takes the kernel's filter, but doesn't save it.
            request = ((ToolFilter.requested(request) or ours) & ours).put_in(request)
        result = await self.open_narrowed(request, forward, ours)
        session = self.session(request.opened_id(result))
        policy = session.state(_SessionPolicy)
        policy.cap, policy.run_cap, policy.note = asked, run_cap, note
        given = session.state(Given)
        given.servers, given.cap = servers, cap
        if asked is not None and not request.session_id:
            self._keep_cap(session, asked)
        if cap is None:
            return result
        # So that a client can tell that somebody keeps its cap.
        return attrs.evolve(result, meta={**result.meta, "agyproxy": {"allowedTools": cap}})

    def _keep_cap(self, session: Session, asked: caps.Cap) -> caps.Cap:
        """Record the cap that the editor has asked for, or else return its earlier one."""
        recorded = _RECORDS.read(session.id).get("cap")
        if asked is None:
            return session.state(_SessionPolicy).cap if recorded is None else list(recorded)
        if asked != recorded:
            _RECORDS.write(session.id, {"cap": asked})
        return asked

    def forked(self, parent: Session, child: Session) -> None:
        opened, policy = child.opened_by, child.state(_SessionPolicy)
        asked = caps.requested(opened, "allowedTools") if opened else None
        policy.cap = caps.narrowest(self._keep_cap(parent, None), asked)
        policy.run_cap = parent.state(_SessionPolicy).run_cap
        self._keep_cap(child, policy.cap)
        self.enforcing |= self._restricts(child)

    def _capped(self, request: OpenSession, cap: Sequence[str]) -> OpenSession:
        named = set(map(caps.server_of, cap))
        servers = [server for server in request.mcp_servers if server.get("name") in named]
        return attrs.evolve(request, mcp_servers=servers)

    def _for_stream_json(self, request: OpenSession, cap: caps.Cap) -> OpenSession:
        """That agent can't ask before a tool runs, but can keep a rule by itself."""
        if cap is None:
            ours = _NO_BUILT_INS if self._all_off else ToolFilter(disabled=frozenset(self._off))
            theirs = ToolFilter.requested(request) or NO_FILTER
            return request if ours == NO_FILTER else (ours & theirs).put_in(request)
        given = [server.get("name") for server in request.mcp_servers]
        tools = [name for name in cap if caps.server_of(name) in given]
        meta = dict(request.meta.get("agyproxy") or {})
        meta["allowedTools" if meta.get("runTools") is None else "runTools"] = tools
        return attrs.evolve(request, meta={**request.meta, "agyproxy": meta})

    def _filter(self, request: OpenSession, cap: caps.Cap) -> ToolFilter:
        if self._all_off or cap is not None:
            return _NO_BUILT_INS
        asked_for = (ToolFilter.requested(request) or NO_FILTER).enabled or ()
        wanted = self.options.workflows or "run_workflow" in asked_for
        writes_skill = not wanted and kernel_version(self.view.agent) >= _WRITES_SKILL_FROM
        return self.without(*self._off, *(["run_workflow"] if writes_skill else []))

    def _prefer(self, request: OpenSession) -> tuple[OpenSession, str | None]:
        names = [str(server.get("name")) for server in request.mcp_servers]
        text = _PREFER.format(", ".join(names))
        if not self.view.agent.supports("_meta", "antigravity", "systemPrompt", "append"):
            return request, text
        theirs: dict[str, Any] = request.meta.get("antigravity") or {}
        appended = "\n\n".join(filter(None, [dig(theirs, "systemPrompt", "append"), text]))
        # The model sees an eager server's tools beside the built-in ones, not behind a look-up.
        eager = list(dict.fromkeys([*(theirs.get("eagerMcpServers") or ()), *names]))
        ours = theirs | {"systemPrompt": {"append": appended}, "eagerMcpServers": eager}
        return attrs.evolve(request, meta={**request.meta, "antigravity": ours}), None

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        policy = session.state(_SessionPolicy)
        if self._restricts(session) and session.opened_by:
            self.require_filter(session)
        if policy.note and not request.command:
            request, policy.note = request.appending(policy.note), None
        return await forward(request)

    def deleted(self, session_id: str) -> None:
        super().deleted(session_id)
        _RECORDS.write(session_id, {})

    @on
    async def correlate(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        if self.options.check_permissions and (doubt := self._doubt(request)):
            text = f"{self.rule} denied a permission request that {doubt}."
            self.tell(request.session_id, text, "warning")
            return request.denial()
        return await forward(request)

    def _doubt(self, request: RequestPermission) -> str | None:
        session, asked = self.session(request), request.tool_call
        call = self.call(session, asked.tool_call_id)
        if call is None:
            return None
        if call.contradictory or call.tool.contradicts(Tool.of(asked)):
            return "contradicts its tool call"
        # A command that runs in the background keeps its id from turn to turn.
        still_open = session.tool_calls.get(asked.tool_call_id)
        running = still_open and (still_open.kind, still_open.status) == ("execute", "in_progress")
        if call.turn is not session.turn and not running:
            return "belongs to an earlier turn"
        return None
