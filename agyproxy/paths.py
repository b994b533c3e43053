"""Where agyproxy keeps its files. Asking for a folder does not create it."""

import os
from pathlib import Path

from agyproxy.errors import UserError


def config_dir() -> Path:
    """The folder of `config.toml`."""
    return _folder("config")


def state_dir() -> Path:
    """The folder for what agyproxy and its fixes remember between runs."""
    return _folder("state")


def data_dir() -> Path:
    """The folder for installed programs."""
    return _folder("data")


def private_dir(path: Path) -> Path:
    """Create `path`, if it is missing, for this user alone."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


class NoHomeError(UserError):
    """This user has no home folder, and `AGYPROXY_HOME` names no other."""


def _folder(kind: str) -> Path:
    if home := os.environ.get("AGYPROXY_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    try:
        folder: Path = getattr(platformdirs.PlatformDirs("agyproxy", False), f"user_{kind}_path")
    except RuntimeError:
        folder = Path()
    # A relative folder would lie in the workspace, whose files must never act as settings.
    if not folder.is_absolute():
        raise NoHomeError("There is no home folder. Set HOME or AGYPROXY_HOME.")
    return folder
