"""The process's own standard streams, whether they are pipes, sockets or files."""

import os
import stat
import sys

import trio


class _Blocking(trio.abc.Stream):
    """For what cannot be polled, or must not be made non-blocking."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await trio.to_thread.run_sync(
            os.read, self._descriptor, max_bytes or 1 << 16, abandon_on_cancel=True
        )

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint()
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


def _open(descriptor: int) -> trio.abc.Stream:
    mode = os.fstat(descriptor).st_mode
    if sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return trio.lowlevel.FdStream(os.dup(descriptor))
    return _Blocking(descriptor)


def standard_streams() -> tuple[trio.abc.Stream, trio.abc.SendStream]:
    # stderr is often shared with the parent, which would suffer if it became non-blocking.
    return trio.StapledStream(_open(1), _open(0)), _Blocking(2)
