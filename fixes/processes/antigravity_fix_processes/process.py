"""Long-running commands, and the end of their output."""

import contextlib
import re
import shutil
import sys
from collections.abc import Mapping

import attrs
import trio

from agyproxy import Launch, UserError
from agyproxy.transports.process import spawn_process

#: The kernel puts a tool's result in a file if it is over 4,096 bytes.
_BYTES_KEPT = 3500
_SECONDS_FOR_LAST_OUTPUT = 0.5
_TERMINAL_CODES = r"\x1b\[[0-?]*[ -/]*[@-~]"


@attrs.define(eq=False, repr=False)
class Process:
    id: int
    command: str
    cwd: str
    #: Negative for a signal. None while it runs, and if it never started.
    status: int | None = None
    #: Set when it and all that it started are gone.
    ended: trio.Event = attrs.Factory(trio.Event)
    #: Cancel it to stop the process.
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    _unread: bytes = b""
    _skipped: int = 0

    @property
    def title(self) -> str:
        return "`{}`".format(" ".join(self.command[:120].replace("`", "'").split()))

    @property
    def state(self) -> str:
        if not self.ended.is_set():
            return "is running"
        if self.status is None:
            return "could not be started"
        return "was stopped" if self.scope.cancel_called else f"exited with status {self.status}"

    async def run(self, env: Mapping[str, str]) -> None:
        launch = Launch(_in_shell(self.command), env, cwd=self.cwd)
        try:
            async with spawn_process(launch) as child, trio.open_nursery() as readers:
                readers.start_soon(self._keep_output, child.stdio)
                readers.start_soon(self._keep_output, child.stderr)
                with self.scope:
                    await child.wait()
                self.status = await child.stop()
                readers.cancel_scope.relative_deadline = _SECONDS_FOR_LAST_OUTPUT
        except UserError as error:
            self._unread = str(error).encode()
        finally:
            self.ended.set()

    def read(self) -> str:
        """The output since the last call, or the end of it."""
        text = re.sub(_TERMINAL_CODES, "", self._unread.decode(errors="replace"))
        skipped, self._unread, self._skipped = self._skipped, b"", 0
        return f"[{skipped} earlier bytes are not shown]\n{text}" if skipped else text

    async def _keep_output(self, stream: trio.abc.ReceiveStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in stream:
                output = self._unread + data
                self._unread = output[-_BYTES_KEPT:]
                self._skipped += len(output) - len(self._unread)


@attrs.define(eq=False, repr=False)
class SessionProcesses:
    processes: list[Process] = attrs.Factory(list)
    #: What the model is to be told with the next prompt.
    news: list[str] = attrs.Factory(list)
    instructed: bool = False
    #: The ids of the kernel's own calls of `start`. The editor gets a command in their place.
    hidden: set[str] = attrs.Factory(set)

    @property
    def running(self) -> list[Process]:
        return [each for each in self.processes if not each.ended.is_set()]

    def find(self, id: object) -> Process:
        for process in self.processes:
            if str(process.id) == str(id):
                return process
        raise UserError(f"There is no process {id}.\n\n{self.describe()}")

    def describe(self) -> str:
        lines = [f"{each.id}. {each.title} {each.state}." for each in self.processes]
        return "\n".join(lines) or "This session has started no process."


def _in_shell(command: str) -> tuple[str, ...]:
    """The model writes its commands for the shell that the engine uses."""
    if sys.platform == "win32":
        return ("powershell", "-NoProfile", "-NonInteractive", "-Command", command)
    # Models write `server &` from habit, and what a shell leaves behind ends with it.
    return (shutil.which("bash") or "/bin/sh", "-c", f"trap '[ $? != 0 ] || wait' EXIT; {command}")
