"""What an agent said after its connection had been given up."""

import contextlib
from collections.abc import Callable

import trio

from agyproxy.acp.parts import dig
from agyproxy.acp.updates import AgentMessageChunk
from agyproxy.bus import Lines
from agyproxy.bus.frames import Unreadable, parser_for


async def read_reply(
    stream: trio.abc.ReceiveStream, show: Callable[[AgentMessageChunk], None]
) -> None:
    """Show the reply text in the rest of `stream`, which may begin in the middle of a line."""
    lines = Lines()
    async for data in stream:
        for line in lines.feed(bytes(data)):
            with contextlib.suppress(Unreadable):
                params = parser_for(line)(line).body.get("params")
                session_id, update = dig(params, "sessionId"), dig(params, "update")
                text = dig(update, "content", "text")
                is_reply = dig(update, "sessionUpdate") == "agent_message_chunk"
                if is_reply and isinstance(session_id, str) and isinstance(text, str):
                    show(AgentMessageChunk(session_id=session_id, text=text))
