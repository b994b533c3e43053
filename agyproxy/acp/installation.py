"""Noticing that agyproxy was upgraded or removed while it runs.

Much of it is imported on first use, so from then on parts of it fail.
"""

import os
import sys
from collections.abc import Iterable

CHANGED = (
    "agyproxy was upgraded, changed or removed while it was running, and parts of it now fail. "
    "Restart the agent or your editor."
)


class Installation:
    """The files of Python and of the classes of `parts`, as they are now."""

    def __init__(self, parts: Iterable[object]) -> None:
        modules = {sys.modules.get(type(part).__module__) for part in parts} | {os}
        files = filter(None, (getattr(module, "__file__", None) for module in modules))
        self._versions = {file: _version(file) for file in files}

    def has_changed(self) -> bool:
        return any(_version(file) != version for file, version in self._versions.items())


def _version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
