"""This process's standard input and output as one stream, whatever they are connected to."""

import os
import select
import stat
import sys

import trio


class Stdio:
    """Takes both over. From here on a stray `print` goes to stderr, and `input` reads nothing."""

    def __init__(self) -> None:
        self._input, output = os.dup(0), os.dup(1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        #: Whether the input is a file, whose end doesn't mean that its reader has left.
        self.from_file = stat.S_ISREG(os.fstat(self._input).st_mode)
        self.from_terminal = os.isatty(self._input)
        send: trio.abc.SendStream = _ThreadedFile(output)
        receive: trio.abc.ReceiveStream = _ThreadedFile(self._input)
        if sys.platform != "win32":
            from agyproxy.transports._pipes_posix import ReceivePipe, SendPipe

            # With `2>&1`, making the output non-blocking would do the same to stderr.
            if _is_pipe(output) and not os.path.sameopenfile(output, 2):
                send = SendPipe(output)
            if _is_pipe(self._input):
                receive = ReceivePipe(self._input)
        self.stream = trio.StapledStream(send, receive)

    async def hung_up(self) -> None:
        """Wait until the editor closes its end, even while we aren't reading from it."""
        if sys.platform != "win32" and _is_pipe(self._input):
            watch = select.poll()
            watch.register(self._input, getattr(select, "POLLRDHUP", 0) | select.POLLHUP)
            while True:
                ready = await trio.to_thread.run_sync(watch.poll, abandon_on_cancel=True)
                if dict(ready).get(self._input, 0) & ~select.POLLIN:
                    return
                await trio.sleep(0.1)  # macOS can wake for data, which is no hang-up.
        else:
            await trio.sleep_forever()


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


class _ThreadedFile(trio.abc.Stream):
    """A file, a terminal or a Windows pipe: nothing that Trio can wait on."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        try:
            return await trio.to_thread.run_sync(
                os.read, self._descriptor, max_bytes or 2**16, abandon_on_cancel=True
            )
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        try:
            while rest:
                written = await trio.to_thread.run_sync(
                    os.write, self._descriptor, rest, abandon_on_cancel=True
                )
                rest = rest[written:]
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
