"""Sets a session up for a host's tools, and tells their permission requests from others."""

from collections.abc import Sequence

import attrs

from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import (
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    Prompt,
    PromptResult,
    RequestPermission,
)
from agyproxy.antigravity.tool_filter import ToolFilter
from agyproxy.antigravity.tool_guard import Tool
from agyproxy.bus import Forward, on

#: Hosts shorten their tools' results themselves. The kernel would put any over 4 KB in a file.
_MAX_RESULT_BYTES = 2**20


@attrs.define(eq=False)
class _Offer:
    """The host's MCP server in one session."""

    server: str | None = None
    tools: Sequence[str] = ()
    #: Calls that an earlier turn has left open.
    stale: frozenset[str] = frozenset()

    def includes(self, tool: Tool) -> bool:
        # The kernel names no server for an eager tool, so there the tool's name has to do.
        if tool.server:
            return tool.server == self.server
        return tool.is_among(f"{self.server}/{name}" for name in self.tools)


class HostTools(Middleware):
    """Acts on `_meta.agyproxy.host` in a request that opens a session.

    `server` names the host's MCP server. `tools`, if the plugin knows their names, are declared to
    the model directly. `builtIn`, if it is given, lists the built-in tools that stay on, and
    `without` those that don't.
    """

    # Every guard has had its say before a request gets here.
    place = Place.EDITOR

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        host = dig(request.meta, "agyproxy", "host") or {}
        server, tools = host.get("server"), host.get("tools", ())
        ours: dict[str, object] = {"mcpMaxOutputBytes": _MAX_RESULT_BYTES}
        if tools:
            # Otherwise the model reads their schemas with `view_file`, which may be off.
            ours["eagerMcpServers"] = [server]
        meta = {**request.meta, "antigravity": request.meta.get("antigravity", {}) | ours}
        request = attrs.evolve(request, meta=meta)
        built_in = frozenset(host["builtIn"]) if "builtIn" in host else None
        # Always sent, since the kernel would otherwise keep the filter of the last time.
        wanted = ToolFilter(built_in, frozenset(host.get("without", ())))
        result = await forward(wanted.put_in(request))
        offer = self.session(request.opened_id(result)).state(_Offer)
        offer.server, offer.tools = server, tools
        return result

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        if not session.attempt:
            session.state(_Offer).stale = frozenset(session.tool_calls)
        return await forward(request)

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        """Mark what the plugin may allow unseen, since the host approves its own tools itself."""
        meta = {**request.meta, "agyproxy": {"hostTool": self._is_for_host(request)}}
        return await forward(attrs.evolve(request, meta=meta))

    def _is_for_host(self, request: RequestPermission) -> bool:
        session, call_id = self.session(request), request.tool_call.tool_call_id
        offer, announced = session.state(_Offer), session.tool_calls.get(call_id)
        if not (session.attempt and announced) or call_id in offer.stale:
            return False
        tool, asked = Tool.of(announced), Tool.of(request.tool_call)
        return offer.includes(tool) and not tool.contradicts(asked)
