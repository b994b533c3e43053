"""The log: reading a child's, and writing ours to stderr without ever waiting for its reader."""

import logging
import os
import queue
import threading
from collections.abc import Callable

import trio

from agyproxy.bus import Lines, parse_bool

#: Lines are dropped while this many bytes are waiting. An editor may never read stderr.
MAX_WAITING_BYTES = 16 * 2**20
#: Enough for `read_log` to be woken and to run, in whichever order Trio takes its tasks.
_TICKS_TO_READ = 4


async def read_log(
    stream: trio.abc.ReceiveStream, take: Callable[[bytes], object], ended: trio.Event
) -> None:
    """Hand each line to `take`, an unfinished last one too, and then set `ended`."""
    lines, data = Lines(), None
    while data != b"":
        data = bytes(await stream.receive_some())
        for line in lines.feed(data):
            take(line)
    ended.set()


async def catch_up(log: trio.abc.ReceiveStream) -> None:
    """Let `read_log` take what the child has logged so far.

    The log and the output are two pipes, so a message could overtake the line that explains it.
    """
    is_empty = getattr(log, "is_empty", None)
    for _ in range(_TICKS_TO_READ):
        if is_empty and is_empty():
            return
        await trio.lowlevel.cancel_shielded_checkpoint()


class StderrLog(logging.Handler):
    """Takes our log records and the agent's lines, and writes both as valid UTF-8."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("agyproxy: %(message)s"))
        self._lines = queue.SimpleQueue[bytes | threading.Event]()
        self._queued = self._written = 0
        threading.Thread(target=self._drain, name="stderr", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        self.write(self.format(record))

    def write(self, line: str) -> None:
        if self._queued - self._written < MAX_WAITING_BYTES:
            data = line.encode(errors="replace") + b"\n"
            self._queued += len(data)
            self._lines.put(data)

    def flush(self) -> None:
        flushed = threading.Event()
        self._lines.put(flushed)
        flushed.wait(0.2)

    def _drain(self) -> None:
        while True:
            item = self._lines.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            try:
                with open(2, "wb", closefd=False) as stderr:
                    stderr.write(item)
            except OSError:
                pass  # Nobody is listening.
            self._written += len(item)


def log_to_stderr() -> StderrLog:
    """Send agyproxy's log to stderr; in full if `AGYPROXY_TRACE` is set."""
    log = logging.getLogger("agyproxy")
    handler = next((each for each in log.handlers if isinstance(each, StderrLog)), None)
    if handler is None:
        log.addHandler(handler := StderrLog())
    tracing = parse_bool(os.environ.get("AGYPROXY_TRACE", ""), default=False)
    log.setLevel(logging.DEBUG if tracing else logging.INFO)
    return handler
