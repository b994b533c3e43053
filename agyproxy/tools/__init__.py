"""Python functions as the agent's tools. Needs the `tools` extra."""

from agyproxy.tools._provider import ToolProvider, tool

__all__ = ["ToolProvider", "tool"]
