"""Starting the agent under a keeper, on Linux and macOS."""

import contextlib
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from agyproxy.errors import UserError
from agyproxy.transports import _pipes_posix
from agyproxy.transports._process_trees import family, running
from agyproxy.transports.launch import Launch

assert sys.platform != "win32"

_KEEPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("_keeper.py")))


class _Kept:
    def __init__(
        self, keeper: trio.Process, control: trio.SocketStream, pipes: tuple[int, int, int]
    ) -> None:
        self.stdio = trio.StapledStream(
            _pipes_posix.SendPipe(pipes[0]), _pipes_posix.ReceivePipe(pipes[1])
        )
        self.stderr = _pipes_posix.ReceivePipe(pipes[2])
        self._keeper = keeper
        self._control = control
        self._reports = b""
        self.pid: int | None = None
        self._status: int | None = None

    async def started(self, program: str) -> None:
        kind, _, number = (await self._next_report()).partition(" ")
        if kind != "pid":
            reason = os.strerror(int(number)) if number else "its keeper process failed"
            raise UserError(f"Can't start the agent {program}: {reason}.")
        self.pid = int(number)

    async def close_input(self) -> None:
        await self.stdio.send_stream.aclose()

    async def wait(self) -> None:
        await self._keeper.wait()

    async def stop(self) -> int:
        if self._status is None:
            await self._control.send_eof()
            await self._keeper.wait()
            report = await self._next_report()
            if not report and self.pid:
                # The keeper was killed, so the agent's group is all that we can still reach.
                with contextlib.suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
            self._status = int(report) if report.lstrip("-").isdecimal() else -signal.SIGKILL
        return self._status

    def members(self) -> set[int]:
        import psutil

        # On Linux the keeper adopts an orphan. On macOS only its group still shows whose it is.
        found = family(self._keeper.pid) - {self._keeper.pid}
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getpgid(pid) == self.pid:
                    found.add(pid)
        return found

    async def _next_report(self) -> str:
        while b"\n" not in self._reports and (data := await self._control.receive_some()):
            self._reports += data
        line, _, self._reports = self._reports.partition(b"\n")
        return line.decode()


@contextlib.asynccontextmanager
async def spawn_process(launch: Launch) -> AsyncIterator[_Kept]:
    if not (os.path.exists(_KEEPER[0]) and os.path.exists(_KEEPER[-1])):  # noqa: ASYNC240
        raise UserError(
            "Can't start the agent: agyproxy was moved or removed while it was running. "
            "Restart the agent or your editor."
        )
    ours, theirs = socket.socketpair()
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    near_ends, far_ends = (stdin[1], stdout[0], stderr[0]), (stdin[0], stdout[1], stderr[1])
    passed = (theirs.fileno(), *launch.keep_open)
    try:
        # Its own session keeps the keeper out of reach of a kill to agyproxy's group.
        keeper = await trio.lowlevel.open_process(
            [*_KEEPER, ",".join(map(str, passed)), *launch.argv],
            stdin=far_ends[0],
            stdout=far_ends[1],
            stderr=far_ends[2],
            env=launch.env,
            cwd=launch.cwd,
            pass_fds=passed,
            start_new_session=True,
        )
    except BaseException as error:
        ours.close()
        for descriptor in near_ends:
            os.close(descriptor)
        if isinstance(error, OSError | ValueError):
            raise UserError(f"Can't start the agent {launch.argv[0]}: {error}.") from error
        raise
    finally:
        theirs.close()
        for descriptor in far_ends:
            os.close(descriptor)

    control = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
    process = _Kept(keeper, control, near_ends)
    async with control, process.stdio, process.stderr:
        try:
            await process.started(launch.argv[0])
            with running(process):
                yield process
        finally:
            with trio.CancelScope(shield=True), contextlib.suppress(trio.BrokenResourceError):
                await process.stop()
