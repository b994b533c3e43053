"""Middleware that gives the agent tools. `ToolProvider` needs the `tools` extra."""

from agyproxy.tools._provider import ToolProvider, tool
from agyproxy.tools._server import ToolServer

__all__ = ["ToolProvider", "ToolServer", "tool"]
