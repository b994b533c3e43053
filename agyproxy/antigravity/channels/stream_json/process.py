"""Running `agy`."""

import collections
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

import trio

from agyproxy.bus import RpcError, open_background
from agyproxy.transports.log import read_log

#: Editors give up on a cancel after two seconds.
_SECONDS_TO_LEAVE = 1.5
_SECONDS_TO_REPORT = 15
_SECONDS_TO_DRAIN = 0.3


class Agy:
    """One headless process, which holds one conversation."""

    def __init__(self, process: trio.Process) -> None:
        self.process = process
        #: The end of its stderr.
        self.log = collections.deque[str](maxlen=8)

    async def write(self, line: bytes) -> None:
        """If it has died, that shows as the end of its output."""
        assert self.process.stdin
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self.process.stdin.send_all(line)

    async def read(self) -> bytes:
        """Some of its output. Nothing once it has ended, even if a tool still holds the pipe."""
        assert self.process.stdout
        while True:
            ended = self.process.poll() is not None
            with trio.move_on_after(_SECONDS_TO_DRAIN if ended else _SECONDS_TO_LEAVE):
                return bytes(await self.process.stdout.receive_some())
            if ended:
                return b""

    async def stop(self, interrupt: bool) -> None:
        """End it, and its tools' shells, which have sessions of their own and would outlive it."""
        import psutil

        process, descendants = self.process, []
        assert process.stdin
        if process.poll() is None:
            with contextlib.suppress(psutil.Error):
                descendants = psutil.Process(process.pid).children(recursive=True)
        with trio.move_on_after(_SECONDS_TO_LEAVE):
            if interrupt:
                process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            await process.stdin.aclose()
            await process.wait()
        process.kill()
        for each in descendants:
            with contextlib.suppress(psutil.Error):
                each.kill()
        await process.wait()


@contextlib.asynccontextmanager
async def running(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], stderr: Callable[[str], object]
) -> AsyncIterator[Agy]:
    """However the block is left, the process is gone afterwards."""

    def log_line(line: bytes) -> None:
        agy.log.append(line.decode(errors="replace").rstrip()[:2000])
        stderr(agy.log[-1])

    pipe, logged = subprocess.PIPE, trio.Event()
    try:
        process = await trio.lowlevel.open_process(
            argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except (OSError, ValueError) as error:
        raise RpcError(f"Can't start {argv[0]}: {error}.") from None
    agy = Agy(process)
    assert process.stdout
    assert process.stderr
    async with process.stdout, process.stderr, open_background() as nursery:
        nursery.start_soon(read_log, process.stderr, log_line, logged)
        try:
            yield agy
        finally:
            with trio.CancelScope(shield=True):
                await agy.stop(interrupt=True)
        with trio.move_on_after(_SECONDS_TO_DRAIN):
            await logged.wait()


async def report(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """What a command such as `agy models` prints, or nothing if it fails."""
    with trio.move_on_after(_SECONDS_TO_REPORT), contextlib.suppress(OSError):
        # Not in the workspace, whose hooks a capped session must never run.
        done = await trio.run_process(
            argv, cwd=os.sep, env=env, capture_stdout=True, stderr=subprocess.DEVNULL, check=False
        )
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
    return ""
