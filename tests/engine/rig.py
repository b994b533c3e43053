"""An editor for the engine tests, with or without agyproxy between it and the agent."""

import contextlib
import itertools
import json
import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import attrs
import psutil
import trio

from tests.engine.model import Model


@attrs.frozen
class Rig:
    version: str
    python: Path
    model: Model
    workspace: Path
    conversations: Path

    def command(self, *flags):
        """The command line of the agent; `flags` are those of agent/__main__.py."""
        agent = Path(__file__).with_name("agent")
        return [str(self.python), str(agent), "--model-url", self.model.url, *flags]

    def direct(self, *flags, files=None):
        """`async with` an initialized `Editor` that talks to the bare agent.

        With a dict as `files`, the editor offers to write files, and puts them there by path.
        """
        return _open_editor(self.command(*flags), self.workspace, files)

    def proxied(self, *options, flags=(), files=None):
        """The same through `agyproxy OPTIONS`."""
        proxy = [sys.executable, "-m", "agyproxy", *options, "--"]
        return _open_editor([*proxy, *self.command(*flags)], self.workspace, files)


class RpcError(Exception):
    """An error answer. `args[0]` is the error object."""


@attrs.frozen
class Turn:
    """The result of a request, and its session's updates while it was open."""

    result: dict
    updates: list

    @property
    def text(self):
        return "".join(update["content"]["text"] for update in self.of("agent_message_chunk"))

    def of(self, *kinds):
        return [update for update in self.updates if update["sessionUpdate"] in kinds]


def allow(params):
    """Approve a tool, or pick a question's first answer."""
    option = next(option for option in params["options"] if option["kind"] == "allow_once")
    return option["optionId"]


class Editor:
    def __init__(self, process, workspace, files):
        self.process = process
        self.files = files
        self.frames = []
        """Everything that has arrived."""
        self.stderr = bytearray()
        self.permission = allow
        """From a permission request's params to an option id, or to None to leave it open."""
        self._place = {"cwd": str(workspace), "mcpServers": []}
        self._ids = itertools.count(1)
        self._arrived = trio.Event()
        self._writing = trio.Lock()
        self._ended = False

    async def new_session(self, **params):
        return (await self.request("session/new", **self._place | params))["sessionId"]

    async def load(self, session, **params):
        return await self._turn("session/load", session, **self._place | params)

    async def resume(self, session, **params):
        return await self._turn("session/resume", session, **self._place | params)

    async def prompt(self, session, text, *attachments):
        blocks = [{"type": "text", "text": text}, *attachments]
        return await self._turn("session/prompt", session, prompt=blocks)

    async def cancel(self, session):
        await self.send(method="session/cancel", params={"sessionId": session})

    async def request(self, method, **params):
        request_id = f"editor-{next(self._ids)}"
        start = len(self.frames)
        await self.send(id=request_id, method=method, params=params)
        answer = await self.frame(lambda f: f.get("id") == request_id and "method" not in f, start)
        if "error" in answer:
            raise RpcError(answer["error"])
        return answer["result"]

    async def send(self, **frame):
        async with self._writing:
            line = json.dumps({"jsonrpc": "2.0", **frame}) + "\n"
            await self.process.stdin.send_all(line.encode())

    async def frame(self, test, start=0):
        """The first frame from `start` on that passes `test`, waiting for it if need be."""
        while not (found := next(filter(test, self.frames[start:]), None)):
            assert not self._ended, f"The agent ended:\n{self.stderr[-3000:].decode()}"
            start = len(self.frames)
            await self._arrived.wait()
        return found

    async def update(self, **fields):
        """The first update that has these fields."""
        frame = await self.frame(lambda frame: fields.items() <= _update(frame).items())
        return _update(frame)

    def updates(self, session, start=0):
        return [
            update
            for frame in self.frames[start:]
            if (update := _update(frame)) and frame["params"]["sessionId"] == session
        ]

    def engines(self):
        """The engine processes below this editor."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        return [process for process in family if _name(process).startswith("localharness")]

    async def kill(self, *, engine_only=False):
        """SIGKILL the engines and, as in a crash, the agents that started them."""
        engines = self.engines()
        victims = engines if engine_only else [*{e.parent() for e in engines}, *engines]
        for process in victims:  # Stopped first, so that none can react to another's end.
            process.send_signal(signal.SIGSTOP)
        for process in victims:
            process.kill()
        while any(map(_alive, victims)):  # noqa: ASYNC110 - they are not our children to wait on
            await trio.sleep(0.01)

    async def _turn(self, method, session, **params):
        start = len(self.frames)
        result = await self.request(method, sessionId=session, **params)
        return Turn(result, self.updates(session, start))

    async def _read_frames(self):
        rest = b""
        async for data in self.process.stdout:
            *lines, rest = (rest + data).split(b"\n")
            for frame in map(json.loads, lines):
                self.frames.append(frame)
                asks = frame.get("method") == "session/request_permission"
                if asks and (option := self.permission(frame["params"])):
                    outcome = {"outcome": "selected", "optionId": option}
                    await self.send(id=frame["id"], result={"outcome": outcome})
                elif frame.get("method") == "fs/write_text_file":
                    self.files[frame["params"]["path"]] = frame["params"]["content"]
                    await self.send(id=frame["id"], result={})
            self._arrived.set()
            self._arrived = trio.Event()
        self._ended = True
        self._arrived.set()

    async def _read_stderr(self):
        async for data in self.process.stderr:
            self.stderr += data


def _update(frame):
    return frame["params"]["update"] if frame.get("method") == "session/update" else {}


def _name(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name()
    return ""


def _alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


@contextlib.asynccontextmanager
async def _open_editor(command, workspace, files=None):
    process = await trio.lowlevel.open_process(
        command, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=workspace, start_new_session=True
    )
    editor = Editor(process, workspace, files)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(editor._read_frames)
            nursery.start_soon(editor._read_stderr)
            offered = {} if files is None else {"fs": {"writeTextFile": True}}
            client = {"name": "engine-tests", "version": "1"}
            await editor.request(
                "initialize", protocolVersion=1, clientCapabilities=offered, clientInfo=client
            )
            yield editor
            await process.stdin.aclose()
            with trio.move_on_after(10):
                await process.wait()
            nursery.cancel_scope.cancel()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with trio.CancelScope(shield=True):
            await process.wait()
