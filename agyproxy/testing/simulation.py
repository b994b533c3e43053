"""Middleware between a scripted editor and an agent, all in memory."""

import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Protocol

import trio

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.view import Preferences
from agyproxy.bus import open_background
from agyproxy.testing.editor import Editor
from agyproxy.testing.installed import beside_installed
from agyproxy.testing.kernel import Kernel
from agyproxy.testing.traffic import Traffic
from agyproxy.transports.launch import Launch
from agyproxy.transports.memory import Pipe, stream_pair

KERNEL_LAUNCH = Launch(("agy_acp_server.par", "--uid="))

#: Further checks of every simulated run. Each raises if it finds something wrong.
extra_checks: list[Callable[[Traffic], None]] = []


class Agent(Protocol):
    """A `Kernel`, a `ScriptedAgent`, or anything else that can play one process of an agent."""

    async def serve(
        self,
        stdio: trio.abc.Stream,
        stderr: trio.abc.SendStream,
        *,
        argv: Sequence[str],
        env: Mapping[str, str],
    ) -> int: ...


class _InMemoryProcess:
    def __init__(self) -> None:
        self.stdio, self._its_stdio = stream_pair()
        self._its_stderr = Pipe()
        self.stderr = self._its_stderr.reader
        self.scope = trio.CancelScope()
        self._status = -9
        self._ended = trio.Event()

    async def run(self, agent: Agent, launch: Launch) -> None:
        async with self._its_stdio, self._its_stderr:
            with self.scope:
                self._status = await agent.serve(
                    self._its_stdio, self._its_stderr, argv=launch.argv, env=launch.env
                )
        self._ended.set()

    async def close_input(self) -> None:
        await self.stdio.send_eof()

    async def wait(self) -> None:
        await self._ended.wait()

    async def stop(self) -> int:
        if not self.scope.cancel_called and not self._ended.is_set():
            self._status = -signal.SIGTERM
        self.scope.cancel()
        await self.wait()
        return self._status


class Simulation(Editor):
    """The editor of a simulated run, which can also reach its proxy and its agent."""

    proxy: Proxy

    def __init__(self, agent: Any, cwd: str) -> None:
        super().__init__(cwd)
        self.agent = agent
        self.traffic = Traffic()
        self._process: _InMemoryProcess | None = None

    async def kill_agent(self) -> None:
        """SIGKILL the agent, and wait until nothing more happens at this instant."""
        assert self._process
        self._process.scope.cancel()
        await self.idle()

    async def idle(self) -> None:
        """Wait until every task is waiting."""
        import trio.testing

        await trio.testing.wait_all_threads_completed()
        await trio.testing.wait_all_tasks_blocked()

    @contextlib.asynccontextmanager
    async def _spawn(self, launch: Launch) -> AsyncIterator[_InMemoryProcess]:
        process = self._process = _InMemoryProcess()
        async with open_background() as nursery:
            nursery.start_soon(process.run, self.agent, launch)
            yield process

    @contextlib.asynccontextmanager
    async def _direct(self, launch: Launch) -> AsyncIterator[None]:
        async def read_log() -> None:
            rest = b""
            async for data in process.stderr:
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._logged(line.decode(errors="replace"))

        async with self._spawn(launch) as process, open_background() as nursery:
            nursery.start_soon(read_log)
            async with self.talking(process.stdio):
                yield
                await self.idle()
                await process.stop()

    @contextlib.asynccontextmanager
    async def _proxied(self) -> AsyncIterator[None]:
        async def serve() -> None:
            async with its_end:
                await self.proxy.serve(its_end)

        our_end, its_end = stream_pair()
        async with open_background() as nursery:
            nursery.start_soon(serve)
            async with self.talking(our_end):
                yield


@contextlib.asynccontextmanager
async def simulate(
    *middleware: Middleware,
    installed: bool = False,
    agent: Agent | None = None,
    start: bool = True,
    capabilities: Mapping[str, Any] | None = None,
    files: dict[str, str] | None = None,
    cwd: object = "/work",
    launch: Launch = KERNEL_LAUNCH,
    preferences: Preferences | None = None,
    allow_faults: bool = False,
    direct: bool = False,
) -> AsyncIterator[Simulation]:
    """Run `middleware` in a real proxy, and yield its editor.

    With `installed`, the installed fixes run too, in a scratch home that ends with the block.

    `agent` defaults to the simulated kernel. With `start`, the handshake is made, offering
    `capabilities`, and a session is open. With `direct` there is no proxy at all. With
    `files`, the editor offers to read and write files, and keeps them in that dict.

    At the end the editor hangs up, and the run is checked against agyproxy's guarantees. An
    exception in a middleware is raised again here, unless `allow_faults`.
    """
    editor = Simulation(agent or Kernel(), str(cwd))
    if files is not None:
        editor.files = files
        capabilities = {"fs": {"readTextFile": True, "writeTextFile": True}, **(capabilities or {})}
    if installed and isinstance(agent, Kernel) and agent.home and "GEMINI_HOME" not in launch.env:
        launch = launch.with_env(GEMINI_HOME=str(agent.home))
    try:
        with (
            beside_installed(middleware)
            if installed
            else contextlib.nullcontext(middleware) as chain
        ):
            if not direct:
                editor.proxy = Proxy(
                    chain,
                    lambda: launch,
                    spawn=editor._spawn,
                    preferences=preferences,
                    observer=editor.traffic,
                    stderr=editor._logged,
                )
            async with editor._direct(launch) if direct else editor._proxied():
                if start:
                    await editor.initialize(**(capabilities or {}))
                    await editor.new_session()
                yield editor
    finally:
        # Even if the test failed first, since the fault is the likelier cause.
        for name, error in () if allow_faults else editor.traffic.faults:
            error.add_note(f"Raised in the middleware {name!r}.")
            raise error
    if violations := editor.traffic.violations():
        raise AssertionError(f"A guarantee was broken: {'; '.join(violations)}.")
    for check in extra_checks:
        check(editor.traffic)
