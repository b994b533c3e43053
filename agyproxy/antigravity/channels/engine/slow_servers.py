"""Finding the MCP servers that are slow to start. The engine waits for all, and names none."""

import contextlib
from collections.abc import Callable, Sequence

import attrs
import httpx
import orjson
import trio

from agyproxy._version import __version__
from agyproxy.acp.parts import dig
from agyproxy.antigravity.channels.engine.config import mcp_server
from agyproxy.bus import JSON, Lines, open_background
from agyproxy.errors import UserError
from agyproxy.transports.launch import AgentProcess, Launch
from agyproxy.transports.log import read_log
from agyproxy.transports.loopback import is_loopback
from agyproxy.transports.process import spawn_process

SECONDS_TO_ANSWER = 5
#: Enough for a first `npx` or `uvx` to download its package.
_SECONDS_TO_START = 600
_CLIENT = {"name": "agyproxy", "version": __version__}
_GREETING = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": _CLIENT}
#: What the engine asks. Any answer will do, an error too.
_OPENING: list[JSON] = [
    {"jsonrpc": "2.0", "id": 1, "method": "server/discover", "params": {}},
    {"jsonrpc": "2.0", "id": 2, "method": "initialize", "params": _GREETING},
    {"jsonrpc": "2.0", "method": "notifications/initialized"},
    {"jsonrpc": "2.0", "id": 3, "method": "tools/list", "params": {}},
]


class SlowServers:
    """Starts each server by itself, and ends it once it has answered."""

    def __init__(
        self, launch: Launch, start_soon: Callable[..., None], tell: Callable[[str, str], None]
    ) -> None:
        self._launch, self._start_soon, self._tell = launch, start_soon, tell
        self._scope = trio.CancelScope()
        self._patience = trio.CancelScope(relative_deadline=SECONDS_TO_ANSWER)
        #: Set once the user has been told which are silent.
        self._named = trio.Event()
        self.tried = False
        #: Those that have neither answered nor failed. Of a failure, the engine gives the reason.
        self.silent: list[JSON] = []

    def try_each(self, servers: Sequence[JSON]) -> None:
        if not self.tried:
            self.tried, self.silent = True, list(servers)
            self._start_soon(self._try_all, servers)

    async def wait(self) -> None:
        """Returns within a few seconds of `try_each`. Those that are `silent` go on starting."""
        if self.tried:
            await self._named.wait()

    def close(self) -> None:
        self._scope.cancel()

    async def _try_all(self, servers: Sequence[JSON]) -> None:
        try:
            with self._scope, trio.move_on_after(_SECONDS_TO_START):
                async with trio.open_nursery() as nursery:
                    answers = [await nursery.start(self._try, each) for each in servers]
                    with self._patience:
                        for answered in answers:
                            await answered.wait()
                    for name in (server["name"] for server in self.silent):
                        text = f"Going on without the MCP server {name} until it has started."
                        self._tell(text, "warning")
                    self._named.set()
        finally:
            self._named.set()

    async def _try(self, server: JSON, task_status: trio.TaskStatus[trio.Event]) -> None:
        task_status.started(answered := trio.Event())
        config = mcp_server(server)
        with contextlib.suppress(UserError, OSError, ValueError, httpx.HTTPError, httpx.InvalidURL):
            if "http" in config:
                await _greet_address(config["http"]["url"], config["http"]["headers"])
            else:
                await _greet_program(self._launch, config["stdio"])
        self.silent.remove(server)
        answered.set()
        if self._named.is_set():
            self._tell(f"The MCP server {server['name']} will be added to a later turn.", "info")


async def _greet_address(url: str, headers: dict[str, str]) -> None:
    headers = {"accept": "application/json, text/event-stream", **headers}
    async with (
        httpx.AsyncClient(trust_env=not is_loopback(httpx.URL(url).host)) as client,
        client.stream("POST", url, json=_OPENING[0], headers=headers, timeout=None) as response,
    ):
        await anext(response.aiter_bytes(), None)


async def _greet_program(launch: Launch, stdio: JSON) -> None:
    launch = attrs.evolve(launch.with_env(**stdio["env"]), argv=(stdio["command"], *stdio["args"]))
    async with spawn_process(launch) as process, open_background() as nursery:
        nursery.start_soon(read_log, process.stderr, lambda line: None, trio.Event())
        with contextlib.suppress(trio.BrokenResourceError):
            for message in _OPENING:
                await process.stdio.send_all(orjson.dumps(message) + b"\n")
                if "id" in message:
                    await _answer(process, message["id"])


async def _answer(process: AgentProcess, id: int) -> None:
    """Raises `ValueError` for a line that is not JSON."""
    lines = Lines()
    async for data in process.stdio:
        if any(dig(orjson.loads(line), "id") == id for line in lines.feed(bytes(data))):
            return
