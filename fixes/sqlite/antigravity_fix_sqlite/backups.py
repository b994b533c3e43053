"""Copies of databases as they were before a repair."""

import contextlib
import time
from pathlib import Path

import apsw

from agyproxy.paths import private_dir, state_dir

MAX_COUNT = 10
MAX_BYTES = 1 << 30


def backups_dir() -> Path:
    return state_dir() / "sqlite" / "backups"


def back_up(database: apsw.Connection, session_id: str) -> Path:
    """Copy `database`, and drop the oldest other copies beyond `MAX_COUNT` or `MAX_BYTES`."""
    # A kill leaves this name behind, and the next attempt at the same repair takes it over.
    partial = private_dir(backups_dir()) / f"{session_id}.partial"
    partial.unlink(missing_ok=True)
    partial.touch(mode=0o600)
    try:
        with contextlib.closing(apsw.Connection(str(partial))) as copy:
            copy.pragma("journal_mode", "off")
            with copy.backup("main", database, "main") as backup:
                backup.step()
        finished = partial.replace(partial.with_suffix(f".{time.time_ns()}.db"))
    finally:
        partial.unlink(missing_ok=True)
    _prune(finished)
    return finished


def _prune(newest: Path) -> None:
    older = {path: path.stat() for path in newest.parent.iterdir() if path != newest}
    total = newest.stat().st_size
    for count, path in enumerate(sorted(older, key=lambda path: -older[path].st_mtime_ns), 2):
        total += older[path].st_size
        if count > MAX_COUNT or total > MAX_BYTES:
            path.unlink(missing_ok=True)
