"""A session's files: having the database to oneself, and deleting them. All of this blocks.

While an outsider holds a write lock the engine gives up on its own rows, without a word. So a
write lock is not enough: we write only where there is no other connection at all.
"""

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import apsw
import psutil

from agyproxy.antigravity.conversation import UnreadableError
from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.antigravity.conversation.steps import StepType


class InUseError(Exception):
    """Another process has the database open."""


def files_of(database: Path) -> list[Path]:
    """What the kernel and the guards may keep of a session, the database first."""
    suffixes = (".db", ".db-wal", ".db-shm", ".db-journal", ".meta", ".agyproxy-filter")
    return [*map(database.with_suffix, suffixes), database.parent.parent / "brain" / database.stem]


def erase(database: Path) -> None:
    """Delete a session for good. Raises `InUseError` if another process has it open."""
    subagents: list[str] = []
    if database.exists():
        damaged = contextlib.suppress(apsw.NotADBError, apsw.CorruptError, UnreadableError)
        with damaged, open_alone(database) as connection:
            for step in Reader(connection).steps(type=StepType.SUBAGENT):
                subagents += [each.conversation_id for each in step.subagents]
    brain = database.parent.parent / "brain"
    transcripts = [brain / id for id in subagents if re.fullmatch(r"[\w-]+", id)]
    # The database goes first: from then on no engine can open the session.
    for file in [*files_of(database), *transcripts]:
        if file.is_dir() and not file.is_symlink():
            shutil.rmtree(file)
        else:
            file.unlink(missing_ok=True)


def files_open_elsewhere() -> set[str]:
    """The real paths of the files that other processes have open, as far as we may look."""
    if sys.platform == "win32":  # There the search can hang, and SQLite's lock has to do.
        return set()
    others = (p for p in psutil.process_iter(["open_files"]) if p.pid != os.getpid())
    return {file.path for process in others for file in process.info["open_files"] or ()}


@contextlib.contextmanager
def open_alone(path: Path, patience: float = 0) -> Iterator[apsw.Connection]:
    """A connection that shuts out all others until it closes. Raises `InUseError`."""
    deadline = time.monotonic() + patience
    while (database := _try_alone(path)) is None:
        if time.monotonic() >= deadline:
            raise InUseError
        time.sleep(0.1)
    with contextlib.closing(database):
        yield database


def _try_alone(path: Path) -> apsw.Connection | None:
    if os.path.realpath(path) in files_open_elsewhere():
        return None
    # In WAL mode every connection holds a shared lock for as long as it lives, so the exclusive
    # lock finds those that we cannot see, and keeps new ones out. No busy timeout: waiting for
    # the lock would hold up the engine.
    with contextlib.ExitStack() as on_failure, contextlib.suppress(apsw.BusyError):
        database = apsw.Connection(str(path.absolute()), apsw.SQLITE_OPEN_READWRITE)
        on_failure.callback(database.close)
        database.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        database.pragma("locking_mode", "exclusive")
        database.execute("BEGIN EXCLUSIVE; ROLLBACK")
        on_failure.pop_all()
        return database
    return None
