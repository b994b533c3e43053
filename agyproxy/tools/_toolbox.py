"""A changing set of functions, served by the official MCP package."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any

import trio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.tools import Tool

from agyproxy.bus import MiddlewareError
from agyproxy.bus.chain import describe
from agyproxy.errors import UserError
from agyproxy.transports.loopback import MAX_BODY_BYTES, Exchange


class Toolbox:
    def __init__(self, name: str, log: logging.Logger) -> None:
        self._name = name
        self._log = log
        self._functions: list[Callable[..., Any]] = []
        self._tools: list[Tool] = []

    def stock(self, functions: Iterable[Callable[..., Any]]) -> bool:
        """Serve these functions from now on. Returns whether the model would see a difference."""
        functions = list(functions)
        if functions == self._functions:
            return False
        before = _listing(self._tools)
        tools = [self._tool(function) for function in functions]
        if len(_listing(tools)) < len(tools):
            raise MiddlewareError("two of its tools have the same name")
        self._functions, self._tools = functions, tools
        return _listing(tools) != before

    def _tool(self, function: Callable[..., Any]) -> Tool:
        @functools.wraps(function)
        async def call(**arguments: Any) -> Any:
            try:
                if inspect.iscoroutinefunction(function):
                    return await function(**arguments)
                # A thread that we had to wait for could keep agyproxy from exiting.
                work = functools.partial(function, **arguments)
                return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
            except (UserError, ToolError) as error:
                raise ToolError(str(error)) from None
            except Exception as error:
                self._log.error("The tool %r failed: %s", function.__name__, describe(error))
                raise ToolError(f"it raised {type(error).__name__}") from None

        try:
            return Tool.from_function(call, description=inspect.getdoc(function))
        except Exception as error:
            name = getattr(function, "__name__", function)
            raise MiddlewareError(f"{name} can't be a tool: {error}") from error

    async def answer(self, exchange: Exchange) -> None:
        await exchange.hand_to(self._app)

    async def _app(self, scope: Any, receive: Any, send: Any) -> None:
        """Answer one request. Nothing is kept between two, so a restarted agent needs no care."""
        server = MCPServer(self._name, tools=self._tools, log_level=None, subscriptions=False)
        server.streamable_http_app(stateless_http=True, max_request_body_size=MAX_BODY_BYTES)
        async with server.session_manager.run():
            await server.session_manager.handle_request(scope, receive, send)


def _listing(tools: Iterable[Tool]) -> dict[str, object]:
    return {tool.name: (tool.description, tool.parameters) for tool in tools}
