"""The kernel's folder of sessions, which other programs share."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path

import attrs
import psutil

from agyproxy import RpcError
from agyproxy.antigravity.conversation import Conversation, UnreadableError, engine_sessions
from agyproxy.antigravity.conversation.files import (
    InUseError,
    erase,
    files_of,
    files_open_elsewhere,
)
from agyproxy.antigravity.conversation.reader import open_reader
from agyproxy.antigravity.conversation.steps import StepType
from antigravity_fix_sqlite import ledger
from antigravity_fix_sqlite.backups import backups_dir
from antigravity_fix_sqlite.repair import find_faults


@attrs.frozen
class StoredSession:
    id: str
    path: Path
    first_prompt: str
    last_used: float
    size: int
    """Of all its files, in bytes."""
    ours: bool
    """It was created through agyproxy."""
    in_use: bool
    problem: str
    erase: Callable[[], None] | None = None
    """How a session of the engine channel is deleted."""


def databases(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.db") if Conversation.of(path.stem))


def stored_sessions(folder: Path) -> list[StoredSession]:
    """Most recently used first."""
    open_files = files_open_elsewhere()
    sessions = []
    for path in databases(folder):
        with contextlib.suppress(FileNotFoundError):  # Its owner deleted it just now.
            sessions.append(_describe(path, open_files))
    return sorted(sessions, key=lambda session: -session.last_used)


def our_sessions(folder: Path) -> Iterator[StoredSession]:
    """Those that were created through agyproxy. No other database is opened."""
    open_files = files_open_elsewhere()
    for path in filter(ledger.uses, databases(folder)):
        with contextlib.suppress(FileNotFoundError):
            yield _describe(path, open_files)


def with_engine_sessions(sessions: Iterable[StoredSession]) -> list[StoredSession]:
    """These and the engine channel's, most recently used first."""
    more = [
        StoredSession(
            id=each.id,
            path=each.database,
            first_prompt=each.title or "",
            last_used=datetime.fromisoformat(each.updated_at).timestamp() if each.updated_at else 0,
            size=each.size,
            ours=True,
            in_use=each.in_use,
            problem="",
            erase=each.erase,
        )
        for each in engine_sessions()
    ]
    return sorted([*sessions, *more], key=lambda session: -session.last_used)


def _describe(path: Path, open_files: set[str]) -> StoredSession:
    uses = ledger.uses(path)
    in_use = _has_proxy(uses) or str(path.resolve()) in open_files
    first = last = None
    try:
        with open_reader(path) as reader:
            first, last = reader.first(StepType.USER), reader.last()
            problem = "" if in_use else str(find_faults(reader))
    except UnreadableError as error:
        problem = f"unreadable: {error}"
    written = (last and last.created) or path.stat().st_mtime
    return StoredSession(
        id=path.stem,
        path=path,
        first_prompt=first.text if first else "",
        last_used=max([written, *(at for _, at in uses)]),
        size=sum(map(_size, files_of(path))),
        ours=bool(uses),
        in_use=in_use,
        problem=problem,
    )


def _has_proxy(uses: Iterable[tuple[int, float]]) -> bool:
    for pid, at in uses:
        with contextlib.suppress(psutil.Error):
            # One that started later only got the same id. Start times are good to a second or so.
            if psutil.Process(pid).create_time() <= at + 2:
                return True
    return False


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return sum(file.lstat().st_size for file in files if file.is_file())


def expendable(
    sessions: Iterable[StoredSession],
    *,
    unused_since: float | None,
    budget: int | None,
    count: int | None = None,
) -> list[StoredSession]:
    """Ours that are too old, and then the oldest of ours until the rest fit budget and count."""
    ours = sorted((s for s in sessions if s.ours), key=lambda session: session.last_used)
    total = sum(session.size for session in ours)
    # Editors open empty sessions all the time, and those must not push real ones out.
    used = sum(bool(session.first_prompt) for session in ours)
    chosen = []
    for session in ours:
        too_old = unused_since is not None and session.last_used < unused_since
        too_much = (budget is not None and total > budget) or (count is not None and used > count)
        if not session.in_use and (too_old or too_much):
            chosen.append(session)
            total -= session.size
            used -= bool(session.first_prompt)
    return chosen


def delete(session: StoredSession) -> None:
    """Delete a session of ours, with its backups. Raises `InUseError` if it was used since."""
    if session.erase:
        try:
            session.erase()
        except RpcError:
            raise InUseError from None
        return
    path = session.path
    now = _describe(path, set())
    if now.in_use or not now.ours or now.last_used != session.last_used:
        raise InUseError
    erase(path)
    for file in [*backups_dir().glob(f"{path.stem}.*"), ledger.entry_path(path)]:
        file.unlink(missing_ok=True)
