"""A list of frames that moves to a nameless temporary file once it is large."""

import json
import tempfile

from agyproxy.bus import Frame

IN_MEMORY = 1 << 20


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115 - see close
        self._offsets = [0]

    def append(self, frame: Frame) -> None:
        """All appending must precede the first read."""
        self._offsets.append(self._offsets[-1] + self._file.write(frame.line))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Frame:
        start, end = self._offsets[index : index + 2]
        self._file.seek(start)
        line = self._file.read(end - start)
        return Frame(json.loads(line), line)

    def close(self) -> None:
        self._file.close()
