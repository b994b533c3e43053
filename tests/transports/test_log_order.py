"""The agent's log and its messages are two pipes, and must keep their order all the same."""

import sys

from agyproxy import AgentMessageChunk, Launch, Middleware, Proxy, on
from agyproxy.bus import open_background
from agyproxy.testing import Editor
from agyproxy.transports.memory import stream_pair

AGENT = r"""
import json, os, sys

def send(**members):
    os.write(1, json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n")

for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    if request["method"] == "session/prompt":
        text = request["params"]["prompt"][0]["text"]
        os.write(2, text.encode() + b"\n")
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        send(method="session/update", params={"sessionId": "s", "update": chunk})
    send(id=request["id"], result=result)
"""


class Order(Middleware):
    def __init__(self):
        self.seen = []

    def stderr(self, line):
        self.seen.append(("log", line))

    @on
    def text(self, chunk: AgentMessageChunk) -> None:
        self.seen.append(("chunk", chunk.text))


async def test_a_log_line_comes_before_the_message_that_followed_it():
    order, editor, (ours, its) = Order(), Editor(), stream_pair()
    proxy = Proxy([order], lambda: Launch((sys.executable, "-c", AGENT)))

    async def serve():
        async with its:
            await proxy.serve(its)

    async with open_background() as nursery:
        nursery.start_soon(serve)
        async with editor.talking(ours):
            await editor.initialize()
            await editor.new_session()
            for number in range(100):
                await editor.prompt(str(number))
    assert order.seen == [(kind, str(n)) for n in range(100) for kind in ("log", "chunk")]
