"""The queue on disk, and the locks that show whose tickets still count.

Each process locks a file of its own. Its agent's keeper holds that lock too, so the system drops
it exactly when both the process and its agent are gone. No process id or age is ever trusted.
"""

import contextlib
import json
import os
import secrets
import sys
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import attrs
import cattrs
import trio

from agyproxy import UserError, paths
from agyproxy.locks import try_lock
from antigravity_fix_admission.queue import Queue

if sys.platform == "win32":
    from antigravity_fix_admission._windows import kept_with_agent, why_unsafe
else:
    from antigravity_fix_admission._posix import kept_with_agent, why_unsafe

FORMAT = 1
_SECONDS_BETWEEN_TRIES = 0.01

#: Unlike Trio's clock, this one reads the same in every process.
now = time.monotonic


def safe_folder(named: Path | None) -> Path:
    """Where the queue lives. A named folder must exist, or a typo would make a second queue."""
    if named and not named.is_absolute():
        raise UserError(f"The state folder {named} must be an absolute path.")
    if named and not named.is_dir():
        raise UserError(f"The state folder {named} is missing. Create it with mode 700.")
    if named:
        _check(named)
    folder = (named or paths.private_dir(paths.state_dir())).resolve() / "admission"
    _check(paths.private_dir(folder))
    return folder


def _check(folder: Path) -> None:
    if reason := why_unsafe(folder.stat()):
        raise UserError(f"The state folder {folder} {reason}.")


def _open(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = _open(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.owner = secrets.token_hex(8)
        self.keep_open: tuple[int, ...] = ()
        self._folder = folder
        self._file = folder / "queue.json"

    async def join(self) -> None:
        async with self._exclusively():
            self._read(bool(self._living()))
            self._presence = _open(self._folder / f"{self.owner}.alive")
            if not try_lock(self._presence):
                raise UserError(f"Files in {self._folder} can't be locked.")
        self.keep_open = kept_with_agent(self._presence)

    def now(self) -> float:
        return now()

    def close(self) -> None:
        os.close(self._presence)
        with contextlib.suppress(OSError):
            self._is_held(self._folder / f"{self.owner}.alive")

    @contextlib.asynccontextmanager
    async def editing(self) -> AsyncIterator[Queue]:
        """The queue, without the tickets of the dead. Don't wait for anything in the block."""
        async with self._exclusively():
            living = self._living()
            if self.owner not in living:
                raise UserError(f"Files in {self._folder} were deleted. Restart agyproxy.")
            queue = self._read(len(living) > 1)
            before = attrs.asdict(queue)
            queue.tickets = [ticket for ticket in queue.tickets if ticket.owner in living]
            yield queue
            if (after := attrs.asdict(queue)) != before:
                self._write(after)

    def _write(self, queue: object) -> None:
        stored = {"format": FORMAT, "written_at": now(), "queue": queue}
        with paths.writing_whole(self._file) as file:
            file.write(json.dumps(stored).encode())

    @contextlib.asynccontextmanager
    async def _exclusively(self) -> AsyncIterator[None]:
        with _opened(self._folder / "queue.lock") as descriptor:
            # A thread that blocks on the lock could not be cancelled.
            while not try_lock(descriptor):  # noqa: ASYNC110
                await trio.sleep(_SECONDS_BETWEEN_TRIES)
            yield

    def _living(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.alive") if self._is_held(path)}

    def _is_held(self, path: Path) -> bool:
        """Also sweeps a file that isn't."""
        with _opened(path) as descriptor:
            if not try_lock(descriptor):
                return True
        with contextlib.suppress(OSError):
            path.unlink()
        return False

    def _read(self, in_use: bool) -> Queue:
        try:
            stored = json.loads(self._file.read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError
            # The clock starts again with the machine.
            if stored["written_at"] > now():
                return Queue()
            return cattrs.structure(stored["queue"], Queue)
        except FileNotFoundError:
            return Queue()
        except (ValueError, KeyError, TypeError, cattrs.BaseValidationError):
            if in_use:
                raise UserError(
                    f"{self._file} is damaged, or of another version. Stop the other agyproxy "
                    "processes that use it."
                ) from None
            self._file.unlink()
            return Queue()
