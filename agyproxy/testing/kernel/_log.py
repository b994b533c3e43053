"""What the kernel writes on stderr."""

import itertools
import json
import time
from datetime import datetime

from ._pipes import Json, Output

_SDK_ERROR = "Antigravity SDK error processing prompt for session"
_TRACEBACK = """\
Traceback (most recent call last):
  File "agy_acp_server.par/acp_server/server.py", line 5447, in prompt
    ...<4 lines>...
  File "agy_acp_server.par/google/antigravity/connections/local/local_connection.py", line 520, \
in receive_steps
    ...<3 lines>..."""


class Log:
    def __init__(self, stderr: Output, *, glog: bool, telemetry: bool) -> None:
        self._stderr = stderr
        self._glog = glog
        self._telemetry = telemetry
        self._sequence = itertools.count(1)

    def plain(self, line: str) -> None:
        self._stderr.write(line.encode(errors="backslashreplace") + b"\n")

    def line(self, level: str, text: str, source: str = "main.py:80") -> None:
        self.plain(f"{level}{datetime.now():%m%d %H:%M:%S.%f} 8367415680 {source}] {text}")

    def info(self, text: str, source: str = "main.py:80") -> None:
        if self._glog:
            self.line("I", text, source)

    def harness(self, text: str) -> None:
        """The engine's own lines say ERROR whatever their severity, which is the next letter."""
        stamp = f"I{datetime.now():%m%d %H:%M:%S.%f}      39 server.go:85]"
        line = f"harness stderr: ERROR: logging before google.Init: {stamp} {text}"
        self.info(line, "local_connection.py:551")

    def sdk_error(self, session_id: str, exception: str) -> None:
        self.line("E", f"{_SDK_ERROR} {session_id}", "server.py:5558")
        self.plain(f"{_TRACEBACK}\ngoogle.antigravity.types.{exception}")

    def event(self, kind: str, body: Json) -> None:
        if self._telemetry:
            stamp = {"seqNum": str(next(self._sequence)), "timestampMicros": _microseconds()}
            message = json.dumps({kind: body, **stamp}, separators=(", ", ":"), ensure_ascii=False)
            self.line("I", f"RAW WS MSG: {message}", "local_connection.py:521")


def _microseconds() -> str:
    return str(time.time_ns() // 1000)
