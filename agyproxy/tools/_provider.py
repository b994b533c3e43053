"""The middleware that gives each session an MCP server of its own."""

import contextvars
import functools
import importlib
import importlib.util
import secrets
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import trio

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.requests import OpenSession, OpenSessionResult, Prompt, PromptResult
from agyproxy.acp.view import Session
from agyproxy.antigravity import is_cli
from agyproxy.bus import JSON, Forward, MiddlewareError, on
from agyproxy.errors import UserError
from agyproxy.transports.loopback import Exchange, HttpError, Server

if TYPE_CHECKING:
    from agyproxy.tools._toolbox import Toolbox

_Function = TypeVar("_Function", bound=Callable[..., Any])

_caller = contextvars.ContextVar[Session]("caller")


def tool(method: _Function) -> _Function:
    """Offer a method of a `ToolProvider` to the agent.

    Its name, docstring and annotations are what the model sees. A plain `def` runs in a thread.
    The model gets the text of a `UserError`, and only the class of any other exception.
    """
    method.is_tool = True  # type: ignore[attr-defined]
    return method


@attrs.define(eq=False, repr=False)
class _Offer:
    """One session's server."""

    toolbox: "Toolbox"
    token: str = attrs.Factory(lambda: secrets.token_urlsafe(24))
    session: Session | None = None
    #: Whether the agent has connected since the tools last changed.
    known_to_agent: bool = False


class ToolProvider(Middleware):
    """Middleware whose `@tool` methods the agent can call, on an MCP server of the same name.

    Keep its `place` before `Place.RECOVERY`, which is what reopens a session for new tools.
    """

    def tools(self, session: Session) -> Iterable[Callable[..., Any]]:
        """The functions on offer, asked anew before each prompt. By default, every `@tool`."""
        cls = type(self)
        return [getattr(self, name) for name in dir(cls) if _is_tool(getattr(cls, name))]

    @property
    def caller(self) -> Session:
        """Within a tool, the session that called it."""
        try:
            return _caller.get()
        except LookupError:
            raise MiddlewareError(
                f"{type(self).__name__} used self.caller outside a tool"
            ) from None

    async def start(self) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise UserError(
                "Python tools need agyproxy's `tools` extra. Install the package 'mcp>=2.4' for "
                f"{sys.executable}."
            )

    @functools.cached_property
    def _offers(self) -> list[_Offer]:
        return []

    @functools.cached_property
    def _server(self) -> Server:
        server = Server(self._serve_tools)
        self.start_soon(server.serve)
        return server

    def _offer_to(self, session_id: str | None) -> _Offer | None:
        session = self.view.sessions.get(session_id or "")
        return next((offer for offer in self._offers if session and offer.session is session), None)

    @on
    async def _name_the_server(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        # `agy acp` takes HTTP servers without saying so.
        if not (self.view.agent.supports("mcpCapabilities", "http") or is_cli(self.view.agent)):
            self.log.warning("The agent takes no MCP servers over HTTP, so it gets no tools.")
            return await forward(request)
        offer = self._offer_to(request.session_id) or await self._new_offer()
        try:
            # Some agents list the tools before they answer, when a new session has no id yet.
            offer.toolbox.stock(self.tools(self.session(request.session_id or "")))
            servers = [*request.mcp_servers, self._entry(offer, request)]
            result = await forward(attrs.evolve(request, mcp_servers=servers))
            offer.session = self.session(request.opened_id(result))
        finally:
            if offer.session is None:
                self._offers.remove(offer)
        return result

    async def _new_offer(self) -> _Offer:
        # The official package takes most of a second to import.
        await trio.to_thread.run_sync(importlib.import_module, "agyproxy.tools._toolbox")
        from agyproxy.tools._toolbox import Toolbox

        self._offers.append(offer := _Offer(Toolbox(self.name, self.log)))
        return offer

    def _entry(self, offer: _Offer, request: OpenSession) -> JSON:
        name = self.name
        while any(entry.get("name") == name for entry in request.mcp_servers):
            name += "-python"
        headers = [{"name": "Authorization", "value": f"Bearer {offer.token}"}]
        return {"type": "http", "name": name, "url": f"{self._server.url}/mcp", "headers": headers}

    @on
    async def _refresh_tools(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        session = self.turn.session
        offer = self._offer_to(session.id)
        changed = offer and offer.toolbox.stock(self.tools(session))
        if offer and changed and offer.known_to_agent and self.view.agent.can_reopen:
            # An agent lists the tools once, when it connects.
            offer.known_to_agent = False
            self.reopen(session)
        return await forward(request)

    def closed(self, session: Session) -> None:
        self._offers[:] = [offer for offer in self._offers if offer.session is not session]

    async def _serve_tools(self, exchange: Exchange) -> None:
        if exchange.path != "/mcp":
            raise HttpError(404, "There is no such page.")
        offer = next((each for each in self._offers if exchange.has_bearer(each.token)), None)
        if offer is None:
            raise HttpError(401, "This server needs its session's bearer token.")
        offer.known_to_agent = True
        if offer.session:
            _caller.set(offer.session)
        await exchange.hand_to(offer.toolbox.app)


def _is_tool(member: object) -> bool:
    return getattr(member, "is_tool", False) is True
