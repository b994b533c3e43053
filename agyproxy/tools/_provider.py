"""Python functions as tools."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import trio

from agyproxy.acp.requests import OpenSession, Prompt, PromptResult
from agyproxy.acp.view import Session
from agyproxy.bus import Forward, on
from agyproxy.errors import UserError
from agyproxy.tools._offers import Offer, OffersTools

if TYPE_CHECKING:
    from agyproxy.tools._toolbox import Toolbox

_Function = TypeVar("_Function", bound=Callable[..., Any])


def tool(method: _Function) -> _Function:
    """Offer a method of a `ToolProvider` to the agent.

    Its name, docstring and annotations are what the model sees. A plain `def` runs in a thread.
    The model gets the text of a `UserError`, and only the class of any other exception.
    """
    method.is_tool = True  # type: ignore[attr-defined]
    return method


class ToolProvider(OffersTools):
    """Middleware whose `@tool` methods the agent can call, on an MCP server of the same name.

    Keep its `place` before `Place.RECOVERY`, which is what reopens a session for new tools.
    """

    def tools(self, session: Session) -> Iterable[Callable[..., Any]]:
        """The functions on offer, asked anew before each prompt. By default, every `@tool`."""
        cls = type(self)
        return [getattr(self, name) for name in dir(cls) if _is_tool(getattr(cls, name))]

    async def start(self) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise UserError(
                "Python tools need agyproxy's `tools` extra. Install the package 'mcp>=2.4' for "
                f"{sys.executable}."
            )

    async def _endpoint_for(self, request: OpenSession, known: Offer | None) -> "Toolbox":
        if known is None:
            # The official package takes most of a second to import.
            await trio.to_thread.run_sync(importlib.import_module, "agyproxy.tools._toolbox")
        from agyproxy.tools._toolbox import Toolbox

        toolbox = cast(Toolbox, known.endpoint) if known else Toolbox(self.name, self.log)
        # Some agents list the tools before they answer, when a new session has no id yet.
        toolbox.stock(self.tools(self.session(request.session_id or "")))
        return toolbox

    @on
    async def _refresh_tools(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        session = self.turn.session
        offer = self._offer_to(session.id)
        changed = offer and cast("Toolbox", offer.endpoint).stock(self.tools(session))
        if offer and changed and offer.known_to_agent and self.view.agent.can_reopen:
            # An agent lists the tools once, when it connects.
            offer.known_to_agent = False
            self.reopen(session)
        return await forward(request)


def _is_tool(member: object) -> bool:
    return getattr(member, "is_tool", False) is True
