"""Pipes as streams, with as few trips through the scheduler as can be.

Trio's own FdStream yields before every read and write. That is a third of a short turn's time.
"""

import os
import select
import sys

import trio

assert sys.platform != "win32"


class _Pipe(trio.abc.AsyncResource):
    def __init__(self, descriptor: int) -> None:
        """Takes ownership of a pipe's or socket's descriptor."""
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor

    def fileno(self) -> int:
        if self._descriptor is None:
            raise trio.ClosedResourceError
        return self._descriptor

    async def aclose(self) -> None:
        if self._descriptor is not None:
            trio.lowlevel.notify_closing(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None


class ReceivePipe(_Pipe, trio.abc.ReceiveStream):
    def is_empty(self) -> bool:
        readable = select.poll()
        readable.register(self.fileno(), select.POLLIN)
        return not readable.poll(0)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self.fileno())
            try:
                return os.read(self.fileno(), max_bytes or 2**16)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error


class SendPipe(_Pipe, trio.abc.SendStream):
    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """Unlike Trio's streams, this doesn't yield if the pipe has room."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.fileno(), rest) :]
            except BlockingIOError:
                await self.wait_send_all_might_not_block()
            except OSError as error:
                raise trio.BrokenResourceError from error

    def send_nowait(self, data: bytes) -> int:
        """Write what fits. An error is left for `send_all` to find."""
        try:
            return os.write(self.fileno(), data)
        except (OSError, trio.ClosedResourceError):
            return 0

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self.fileno())
