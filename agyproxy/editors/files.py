"""Change a file that someone else owns: show it first, keep a backup, write it in one step."""

import contextlib
import difflib
import os
import shutil
import stat
import sys
from pathlib import Path

import attrs

from agyproxy.errors import UserError
from agyproxy.paths import writing_whole

_MAX_MIB = 8


def read(path: Path) -> str | None:
    """The file's text, or None if there is no such file. Bytes that aren't UTF-8 survive."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_MIB * 2**20:
            raise UserError(f"{path} is not a settings file of at most {_MAX_MIB} MiB.")
        return path.read_bytes().decode("utf-8", "surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}.") from None


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.agyproxy-backup")


@attrs.frozen
class Change:
    """A file's text before and after. None means that it doesn't exist."""

    path: Path
    before: str | None
    after: str | None

    @property
    def needed(self) -> bool:
        return self.before != self.after

    def diff(self) -> list[str]:
        before, after = (
            (text or "").encode("utf-8", "replace").decode().splitlines()
            for text in (self.before, self.after)
        )
        name = str(self.path)
        return list(difflib.unified_diff(before, after, name, name, n=2, lineterm=""))

    def apply(self) -> None:
        if read(self.path) != self.before:
            raise UserError(f"{self.path} has just been changed by someone else. Try again.")
        # Writing to where a link leads keeps the link, and the dotfiles repository behind it.
        real = Path(os.path.realpath(self.path))
        try:
            if self.before is not None:
                if not os.access(real, os.W_OK):
                    raise UserError(f"{real} is read-only. Make the change above by hand.")
                _replace(backup_path(self.path), self.before, like=real)
            if self.after is None:
                real.unlink()
            else:
                _replace(real, self.after, like=real)
        except OSError as error:
            raise UserError(f"Can't write {self.path}: {error.strerror}.") from None


def _replace(path: Path, text: str, like: Path) -> None:
    """Write `path` whole or not at all, with the mode and owner of `like`, else privately."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing_whole(path) as draft:
        draft.write(text.encode("utf-8", "surrogateescape"))
        draft.flush()
        os.fsync(draft.fileno())
        if like.exists():
            if sys.platform != "win32":
                with contextlib.suppress(PermissionError):
                    os.chown(draft.name, like.stat().st_uid, like.stat().st_gid)
            shutil.copymode(like, draft.name)
