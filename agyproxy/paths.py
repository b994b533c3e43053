"""Where agyproxy keeps its files. Asking for a folder does not create it."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from agyproxy.errors import UserError

_pinned_config_dir = ContextVar[Path | None]("pinned_config_dir", default=None)


def config_dir() -> Path:
    """The folder of `config.toml`."""
    return _pinned_config_dir.get() or _folder("config")


@contextlib.contextmanager
def config_dir_pinned() -> Iterator[None]:
    """A block in which the config folder stays where it is, even if the home moves."""
    try:
        folder = config_dir()
    except NoHomeError:
        folder = None
    token = _pinned_config_dir.set(folder)
    try:
        yield
    finally:
        _pinned_config_dir.reset(token)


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


@contextlib.contextmanager
def writing_whole(path: Path, *, replace: bool = True) -> Iterator[IO[bytes]]:
    """A new private file, which becomes `path` in one step if the block ends without an error.

    Nobody ever reads a part of it. With `replace=False`, a file that is there by then stays.
    """
    import tempfile

    with contextlib.ExitStack() as cleanup:
        prefix = f".{path.name}."
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=prefix, delete=False) as draft:
            cleanup.callback(Path(draft.name).unlink, missing_ok=True)
            yield draft
        if replace:
            os.replace(draft.name, path)
        else:
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)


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
