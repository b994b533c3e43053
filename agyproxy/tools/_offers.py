"""The middleware that gives each session an MCP server of its own."""

import contextvars
import functools
import secrets
from typing import ClassVar, Protocol

import attrs

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.requests import OpenSession, OpenSessionResult
from agyproxy.acp.view import Session
from agyproxy.antigravity import is_cli
from agyproxy.bus import JSON, Forward, MiddlewareError, on
from agyproxy.transports.loopback import Exchange, HttpError, Server

#: The kernel keeps the engines of closed sessions, and each would keep an idle connection to us.
CLOSE = [(b"connection", b"close")]

_caller = contextvars.ContextVar[Session]("caller")


class Endpoint(Protocol):
    async def answer(self, exchange: Exchange) -> None:
        """Answer one HTTP request of the agent's MCP client."""


@attrs.define(eq=False, repr=False)
class Offer:
    """One session's server."""

    endpoint: Endpoint
    name: str = ""
    token: str = attrs.Factory(lambda: secrets.token_urlsafe(24))
    session: Session | None = None
    #: Whether the agent has connected since the tools last changed.
    known_to_agent: bool = False


class OffersTools(Middleware):
    #: The built-in tool whose work these tools do, if any. Guards then judge them as that one.
    acts_as: ClassVar[str | None] = None

    def offers_tools(self, request: OpenSession) -> bool:
        """Whether the session that is being opened gets the server."""
        return True

    def server_name(self, session: Session) -> str | None:
        """What the agent calls this session's server, if it has one."""
        offer = self._offer_to(session.id)
        return offer.name if offer else None

    @property
    def caller(self) -> Session:
        """Within a tool, the session that called it."""
        try:
            return _caller.get()
        except LookupError:
            raise MiddlewareError(
                f"{type(self).__name__} used self.caller outside a tool"
            ) from None

    async def _endpoint_for(self, request: OpenSession, known: Offer | None) -> Endpoint:
        raise NotImplementedError

    @functools.cached_property
    def _offers(self) -> list[Offer]:
        return []

    @functools.cached_property
    def _server(self) -> Server:
        server = Server(self._serve_tools)
        self.start_soon(server.serve)
        return server

    def _offer_to(self, session_id: str | None) -> Offer | None:
        session = self.view.sessions.get(session_id or "")
        return next((offer for offer in self._offers if session and offer.session is session), None)

    @on
    async def _name_the_server(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        offer = self._offer_to(request.session_id)
        if not self.offers_tools(request):
            if offer:
                self._offers.remove(offer)
            return await forward(request)
        # `agy acp` takes HTTP servers without saying so.
        if not (self.view.agent.supports("mcpCapabilities", "http") or is_cli(self.view.agent)):
            self.log.warning("The agent takes no MCP servers over HTTP, so it gets no tools.")
            return await forward(request)
        endpoint = await self._endpoint_for(request, offer)
        if offer is None:
            self._offers.append(offer := Offer(endpoint))
        try:
            servers = [*request.mcp_servers, self._entry(offer, request)]
            result = await forward(attrs.evolve(request, mcp_servers=servers))
            offer.session = self.session(request.opened_id(result))
        finally:
            if offer.session is None:
                self._offers.remove(offer)
        return result

    def _entry(self, offer: Offer, request: OpenSession) -> JSON:
        offer.name = self.name
        while any(entry.get("name") == offer.name for entry in request.mcp_servers):
            offer.name += "-python"
        headers = [{"name": "Authorization", "value": f"Bearer {offer.token}"}]
        url = f"{self._server.url}/mcp"
        meta = {"_meta": {"agyproxy": {"actsAs": self.acts_as}}} if self.acts_as else {}
        return {"type": "http", "name": offer.name, "url": url, "headers": headers, **meta}

    def closed(self, session: Session) -> None:
        self._offers[:] = [offer for offer in self._offers if offer.session is not session]

    async def _serve_tools(self, exchange: Exchange) -> None:
        if exchange.path != "/mcp":
            raise HttpError(404, "There is no such page.", CLOSE)
        offer = next((each for each in self._offers if exchange.has_bearer(each.token)), None)
        if offer is None:
            raise HttpError(401, "This server needs its session's bearer token.", CLOSE)
        offer.known_to_agent = True
        if offer.session:
            _caller.set(offer.session)
        await offer.endpoint.answer(exchange)
