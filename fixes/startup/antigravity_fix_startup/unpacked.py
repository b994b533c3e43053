"""The `_MEI*` folders that the kernel unpacks on Windows, up to 1.2 GB each.

Every launch gets a TEMP of its own, named after our process. So what is in there is known to be
ours, and known to be unused once that process is gone.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path


def _root() -> Path:
    return Path(tempfile.gettempdir(), "agyproxy-kernel")


def new_folder() -> Path:
    _root().mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=_root()))


def clear(folder: Path) -> None:
    """The agent's commands inherit TEMP. What they have put there is the user's, and stays."""
    for leaked in folder.glob("_MEI*"):
        shutil.rmtree(leaked, ignore_errors=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def sweep() -> None:
    """Clear the folders of proxies that were killed."""
    import psutil

    for folder in _root().glob("*-*"):
        pid = folder.name.partition("-")[0]
        if pid.isdecimal() and not folder.is_symlink() and not psutil.pid_exists(int(pid)):
            clear(folder)
