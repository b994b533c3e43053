"""The kernel's MCP client loses the turn to an older server, and cuts a call off after 180 s."""

import functools
from typing import TYPE_CHECKING

import attrs

from agyproxy import (
    JSON,
    Cancel,
    Forward,
    Middleware,
    OpenSession,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    Session,
    ToolCallUpdate,
    dig,
    on,
    option,
)
from agyproxy.antigravity import is_cli, is_kernel

if TYPE_CHECKING:
    from antigravity_fix_mcp.gateway import Gateway, Route
    from antigravity_fix_mcp.relay import ToolRun

__all__ = ["WAIT_TOOL", "Mcp"]

#: The tool that is added to each relayed server, to collect the result of a long call.
WAIT_TOOL = "agyproxy_wait"


class _Servers:
    """A session's share of the gateway."""

    def __init__(self) -> None:
        self.routes: list[Route] = []
        #: By tool call id: calls that the kernel is about to take for finished.
        self.unfinished: dict[str, ToolRun] = {}


class Mcp(Middleware):
    """Make local MCP servers work, old and slow ones too."""

    place = Place.SESSION + 1
    # These judge servers by the entries that the editor wrote, which this fix rewrites.
    after = ("modes", "tool-policy")

    @attrs.frozen
    class Options:
        relay_after: float = option(
            150,
            "Seconds after which a call goes on in the background; 0: never",
            validator=attrs.validators.le(170),
        )
        direct: tuple[str, ...] = option((), "Names of servers that the kernel calls directly")

    options: Options

    def __init__(self) -> None:
        self._gateway: Gateway | None = None

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        if not (request.mcp_servers or self._gateway):
            return await forward(request)
        from antigravity_fix_mcp.entries import normalised

        known = self.session(request.session_id or "").state(_Servers).routes
        routes: list[Route] = []
        entries = [normalised(entry, self.view.agent) for entry in request.mcp_servers]
        try:
            entries = [await self._rerouted(entry, known, routes) for entry in entries]
            if entries != list(request.mcp_servers):
                request = attrs.evolve(request, mcp_servers=entries)
            result = await forward(request)
        except BaseException:
            self._close(routes, keeping=known)
            raise
        session = self.session(request.opened_id(result))
        self._close(session.state(_Servers).routes, keeping=routes)
        session.state(_Servers).routes = routes
        for route in routes:
            route.relay.on_unfinished = functools.partial(
                self._note_unfinished, session, route.name
            )
        return result

    async def _rerouted(self, entry: JSON, known: "list[Route]", routes: "list[Route]") -> JSON:
        from antigravity_fix_mcp.entries import is_local

        agent = self.view.agent
        # The kernel speaks Streamable HTTP under either label.
        labels = ("http", "sse") if is_kernel(agent) else ("http",) if is_cli(agent) else ()
        wanted = entry.get("type") in labels and entry.get("name") not in self.options.direct
        if self.view.launch.remote or not (wanted and is_local(entry)):
            return entry
        if self._gateway is None:
            from antigravity_fix_mcp.gateway import Gateway

            self._gateway = Gateway(self.options.relay_after, self.start_soon)
        routes.append(route := self._gateway.route(entry, known))
        if (
            route not in known
            and not self.view.replaying
            and await route.upstream.needs_the_kernel()
        ):
            self._gateway.close(routes.pop())
            return entry
        return {**entry, "url": route.url, "headers": []}

    def _close(self, routes: "list[Route]", keeping: "list[Route]") -> None:
        for route in routes:
            if self._gateway and route not in keeping:
                self._gateway.close(route)

    def closed(self, session: Session) -> None:
        self._close(session.state(_Servers).routes, keeping=[])

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if self._gateway and not request.command:
            for route in self.session(request).state(_Servers).routes:
                for reminder in route.relay.begin_prompt():
                    request = request.appending(reminder)
        return await forward(request)

    @on
    def cancel_calls(self, cancel: Cancel) -> None:
        session = self.session(cancel)
        # Middleware can stop an attempt and go on with the turn, which may still want the results.
        if session.turn is None or session.turn.cancelled:
            for route in session.state(_Servers).routes:
                route.relay.cancel()

    def _note_unfinished(self, session: Session, server: str, call: "ToolRun") -> None:
        unfinished = session.state(_Servers).unfinished
        titles = (f"{server}_{call.tool}", f"Running {call.tool}")
        for id, shown in session.tool_calls.items():
            named = dig(shown.meta, "mcp") == {"server": server, "tool": call.tool}
            if (named or shown.title in titles) and id not in unfinished:
                unfinished[id] = call
                break
        if not call.in_background:
            self.tell(
                session.id,
                f"The MCP tool {call.tool} of {server} is taking long. It keeps running, and the "
                f"model can collect its result with {WAIT_TOOL}.",
            )

    @on
    def keep_spinning(self, update: ToolCallUpdate) -> ToolCallUpdate:
        if not (self._gateway and update.finished):
            return update
        call = self.session(update).state(_Servers).unfinished.pop(update.tool_call_id, None)
        if call is None:
            return update
        self.start_soon(self._show_end, call, update.session_id, update.tool_call_id)
        return attrs.evolve(update, status="in_progress")

    async def _show_end(self, call: "ToolRun", session_id: str, id: str) -> None:
        await call.done.wait()
        status = "completed" if call.succeeded else "failed"
        if session_id in self.view.sessions:
            self.send(ToolCallUpdate(session_id=session_id, tool_call_id=id, status=status))
