"""The entries of `session/list`, completed from their databases. All of this blocks."""

import contextlib
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from agyproxy import JSON
from agyproxy.antigravity.conversation import UnreadableError
from agyproxy.antigravity.conversation.reader import open_reader
from agyproxy.antigravity.conversation.steps import StepType
from agyproxy.antigravity.conversation.titles import title_of

#: How many prompts to look at for one with any text.
_PROMPTS = 10


class _Summary(NamedTuple):
    used: bool = True
    title: str = ""
    updated_at: str = ""


class Listing:
    """Reads each database again only once it has changed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, _Summary]] = {}

    def completed(self, sessions: Iterable[JSON], folder: Path) -> list[JSON]:
        """Without the sessions that were never used."""
        files: dict[str, os.DirEntry[str]] = {}
        with contextlib.suppress(OSError), os.scandir(folder) as found:
            files = {file.name: file for file in found}
        entries = []
        for session in sessions:
            name = f"{session.get('sessionId')}.db"
            summary = self._summary(files.get(name), files.get(f"{name}-wal"))
            if summary.used:
                entries.append(_described(session, summary))
        return entries

    def _summary(self, database: os.DirEntry[str] | None, log: os.DirEntry[str] | None) -> _Summary:
        stamps = _stamp(database), _stamp(log)
        if not (database and stamps[0]):
            return _Summary()
        path = database.path
        if path not in self._known or self._known[path][0] != stamps:
            try:
                self._known[path] = stamps, _read(Path(path), at_rest=not stamps[1])
            except UnreadableError:
                return _Summary()
        return self._known[path][1]


def _stamp(file: os.DirEntry[str] | None) -> tuple[int, int] | None:
    try:
        # Not `file.stat()`, which on Windows lags behind a file that is open for writing.
        status = os.stat(file) if file else None
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if status else None


def _read(path: Path, *, at_rest: bool) -> _Summary:
    with open_reader(path, at_rest=at_rest) as reader:
        titles = (title_of(step.text) for step in reader.steps(type=StepType.USER, limit=_PROMPTS))
        title, last, updated_at = next(filter(None, titles), ""), reader.last(), ""
    if last and last.created:
        with contextlib.suppress(ValueError, OverflowError, OSError):  # No date that exists.
            time = datetime.fromtimestamp(last.created, UTC)
            updated_at = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return _Summary(last is not None, title, updated_at)


def _described(session: JSON, summary: _Summary) -> JSON:
    entry = dict(session)
    if summary.title and entry.get("title") in (None, "", f"Session {entry['sessionId'][:8]}"):
        entry["title"] = summary.title
    if summary.updated_at and not entry.get("updatedAt"):
        entry["updatedAt"] = summary.updated_at
    return entry
