"""How the kernel reports an exception of the SDK."""

import asyncio
import logging
import re

_API_ERROR = re.compile(r"Error \d+, Message: (.*?), Status: [A-Z_]+\b", re.DOTALL)
_MCP_ERROR = re.compile(r"MCP load failed for (.+?): (.*)", re.DOTALL)


def chat_text(error):
    """Of an error of Google's API only the message is left, with nothing to mark it."""
    if found := _MCP_ERROR.search(str(error)):
        return (
            f"The MCP server '{found[1]}' failed to initialize: {found[2]}. Fix the MCP server, "
            "or remove it from your configuration and start a new session, to continue."
        )
    if found := _API_ERROR.search(str(error)):
        return found[1]
    return f"Agent execution error: {error}"


def log(session_id, error, when):
    def write():
        line = "Antigravity SDK error processing prompt for session %s"
        logging.error(line, session_id, exc_info=error)

    if when == "before":
        write()
    elif when == "after":
        asyncio.get_running_loop().call_later(0.02, write)
