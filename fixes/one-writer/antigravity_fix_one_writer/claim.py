"""An empty file for each session: its lock is the right to write, and its date the last writer.

A date needs no free block, so this works on a full disk. The system frees a killed process's lock.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

from agyproxy.locks import try_lock, unlock
from agyproxy.paths import private_dir

_SECONDS_KEPT = 30 * 24 * 3600


def new_writer() -> int:
    """A random name for a writer that any file system can keep as a date: even, and in the past."""
    return 400_000_000 + 2 * (int.from_bytes(os.urandom(4)) >> 3)


def path_of(folder: Path, session_id: str) -> Path:
    import hashlib

    return folder / hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32]


class Claim:
    """One writer's access to one session's file. Its methods raise `OSError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        #: Whether the file that is open did not exist before.
        self.created = False

    def take(self) -> int | None:
        """Lock the file and return its last writer. None if somebody else has the lock."""
        while True:
            if self._descriptor is None:
                self._descriptor = self._open()
            if not try_lock(self._descriptor):
                return None
            status = os.fstat(self._descriptor)
            if status.st_nlink:
                return int(status.st_mtime)
            self.close()  # It was deleted, so others would lock a new one.

    def holder(self) -> int:
        assert self._descriptor is not None
        return int(os.fstat(self._descriptor).st_mtime)

    def sign(self, writer: int) -> None:
        os.utime(self._path, (writer, writer))

    def release(self) -> None:
        if self._descriptor is not None:
            unlock(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _open(self) -> int:
        private_dir(self._path.parent)
        self.created = not self._path.exists()
        return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)


def remove(path: Path) -> None:
    """Delete a file that nobody has locked. Whoever had it open catches up once, to be safe."""
    with contextlib.suppress(OSError), contextlib.closing(Claim(path)) as claim:
        if path.exists() and claim.take() is not None:
            if sys.platform == "win32":
                claim.close()  # There an open file can't be deleted, which is as good as a lock.
            path.unlink()


def remove_old(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.stat().st_ctime < time.time() - _SECONDS_KEPT:
                remove(path)
