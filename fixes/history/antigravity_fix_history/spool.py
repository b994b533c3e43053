"""A list of frames that moves to a nameless temporary file once it is large."""

import json
import tempfile
from typing import IO

from agyproxy.bus import Frame

IN_MEMORY = 1 << 20


class Spool:
    """What the temporary folder has no room for stays in memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._offsets = [0]
        #: How many bytes the file has. They end with a whole frame, and the rest is in memory.
        self._filed = 0
        self._rest = bytearray()
        self._disk_failed = False

    def append(self, frame: Frame) -> None:
        """All appending must precede the first read."""
        self._rest += frame.line
        self._offsets.append(self._filed + len(self._rest))
        if len(self._rest) > IN_MEMORY and not self._disk_failed:
            try:
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                self._disk_failed = self._file.write(self._rest) != len(self._rest)
            except OSError:
                self._disk_failed = True
            if not self._disk_failed:
                self._filed, self._rest = self._offsets[-1], bytearray()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Frame:
        start, end = self._offsets[index : index + 2]
        if self._file and start < self._filed:
            self._file.seek(start)
            line = self._file.read(end - start)
        else:
            line = bytes(self._rest[start - self._filed : end - self._filed])
        return Frame(json.loads(line), line)

    def close(self) -> None:
        if self._file:
            self._file.close()
