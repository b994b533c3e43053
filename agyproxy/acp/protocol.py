"""ACP, as the bus needs to know it."""

from typing import Any

from agyproxy.acp import requests, updates
from agyproxy.acp.middleware import Place
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import EDITOR, FollowUp, Initialize, Prompt
from agyproxy.acp.updates import Update
from agyproxy.bus import JSON, Frame, Message, Middleware, Misfit, Protocol, Request, Side


class Acp(Protocol):
    peers = ("editor", "agent")
    messages = tuple(
        kind
        for module in (requests, updates)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Message)
    )
    handshake = Initialize
    cancellation = ("$/cancel_request", "requestId")

    def topic(self, body: JSON) -> str:
        method: str = body["method"]
        if method != "session/update":
            return method
        try:
            return "session/update " + body["params"]["update"]["sessionUpdate"]  # type: ignore[no-any-return]
        except (KeyError, TypeError):
            return method

    def lane(self, body: JSON) -> str | None:
        session_id = dig(body, "params", "sessionId")
        return session_id if isinstance(session_id, str) else None

    def reaches(self, kind: type[Message], middleware: Middleware) -> bool:
        return kind is not FollowUp or middleware.guard or middleware.place > Place.TURN

    def withdraws(self, request: Request[Any]) -> bool:
        # A prompt has `session/cancel` for that.
        return not isinstance(request, Prompt)

    def untyped(self, frame: Frame, toward: Side) -> Message:
        if toward is EDITOR and frame.body["method"] == Update.method and "id" not in frame.body:
            try:
                return Update.from_frame(frame)
            except Misfit:
                pass
        return super().untyped(frame, toward)
