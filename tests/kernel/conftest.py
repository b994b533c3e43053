"""A bare JSON-RPC client, so that these tests owe nothing to the proxy."""

import itertools
import json

import pytest
import trio
import trio.testing

from agyproxy.testing.kernel import Kernel


class Peer:
    def __init__(self, stream):
        self.stream = stream
        self.frames = []
        self.junk = []
        self.stderr = bytearray()
        self.choice = "allow"
        self.session = None
        self._ids = itertools.count(100)
        self._buffer = b""

    async def send(self, **frame):
        await self.stream.send_all(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    async def line(self):
        while b"\n" not in self._buffer:
            if not (data := await self.stream.receive_some()):
                raise EOFError
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line

    async def receive(self):
        while not (line := await self.line()).startswith(b"{"):
            self.junk.append(line)
        self.frames.append(frame := json.loads(line))
        if frame.get("method") == "session/request_permission" and self.choice:
            outcome = {"outcome": "selected", "optionId": self.choice}
            await self.send(id=frame["id"], result={"outcome": outcome})
        return frame

    async def start(self, method, **params):
        await self.send(id=(number := next(self._ids)), method=method, params=params)
        return number

    async def answer(self, number):
        while "method" in (frame := await self.receive()) or frame["id"] != number:
            pass
        return frame.get("result", frame.get("error"))

    async def call(self, method, **params):
        self.frames = []
        return await self.answer(await self.start(method, **params))

    async def open(self, method="session/new", session=None, **params):
        params = {"cwd": "/project", "mcpServers": [], **params}
        result = await self.call(method, **params, **({"sessionId": session} if session else {}))
        self.session = session or result.get("sessionId")
        return result

    async def begin(self, text):
        blocks = [{"type": "text", "text": text}]
        return await self.start("session/prompt", sessionId=self.session, prompt=blocks)

    async def prompt(self, text):
        self.frames = []
        return await self.answer(await self.begin(text))

    async def cancel(self):
        await self.send(method="session/cancel", params={"sessionId": self.session})

    async def listen(self, seconds):
        with trio.move_on_after(seconds):
            while True:
                await self.receive()

    def updates(self, *kinds):
        updates = [
            f["params"]["update"] for f in self.frames if f.get("method") == "session/update"
        ]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    @property
    def text(self):
        return "".join(chunk["content"]["text"] for chunk in self.updates("agent_message_chunk"))


@pytest.fixture
def peer_class():
    return Peer


@pytest.fixture
def launch(nursery):
    """Start a process in memory, and by default open a session in it."""

    async def launch(kernel=None, *, session=True, **how):
        ours, theirs = trio.testing.memory_stream_pair()
        stderr, log = trio.testing.memory_stream_one_way_pair()
        peer = Peer(ours)
        peer.kernel = kernel or Kernel()

        async def collect():
            async for data in log:
                peer.stderr += data

        nursery.start_soon(lambda: peer.kernel.serve(theirs, stderr, **how))
        nursery.start_soon(collect)
        if session:
            await peer.call("initialize", protocolVersion=1)
            await peer.open()
        return peer

    return launch
