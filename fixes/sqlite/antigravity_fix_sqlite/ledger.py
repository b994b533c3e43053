"""Which sessions were created through agyproxy, and which of its processes have used them.

One file of JSON lines per session, only ever appended to, so that no lock is needed. The first
line names the format and the database; each later one is a use.
"""

import json
import os
import time
from pathlib import Path

from agyproxy.paths import private_dir, state_dir

FORMAT = 1


def entry_path(database: Path) -> Path:
    return state_dir() / "sqlite" / "sessions" / f"{database.stem}.jsonl"


def note_created(database: Path) -> None:
    entry = entry_path(database)
    private_dir(entry.parent)
    heading = {"format": FORMAT, "database": os.path.realpath(database)}
    entry.write_text(json.dumps(heading) + "\n" + _use())


def note_used(database: Path) -> None:
    if (entry := entry_path(database)).exists():
        with entry.open("a") as file:
            file.write(_use())


def uses(database: Path) -> list[tuple[int, float]]:
    """The process id and time of each use. Empty unless this database is provably ours."""
    try:
        heading, *lines = map(json.loads, entry_path(database).read_bytes().splitlines())
        ours = heading == {"format": FORMAT, "database": os.path.realpath(database)}
        return [(int(line["pid"]), float(line["at"])) for line in lines] if ours else []
    except (OSError, ValueError, TypeError, KeyError):
        return []


def _use() -> str:
    return json.dumps({"pid": os.getpid(), "at": time.time()}) + "\n"
