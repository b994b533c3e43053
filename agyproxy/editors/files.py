"""Change a file that someone else owns: show it first, keep a backup, write it in one step."""

import contextlib
import difflib
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from agyproxy.errors import UserError
from agyproxy.masking import Masker
from agyproxy.paths import writing_whole

_MAX_MIB = 8
#: In JSON or TOML: a comment, or a string or word, with its `:` or `=` if it is a key.
_TOKEN = re.compile(
    r"""(?://|#|/\*).*|(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"'{}\[\],:=]+)(?P<key>\s*:|\s*=(?=.*[^\s=]))?"""
)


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
        lines = list(difflib.unified_diff(before, after, name, name, n=2, lineterm=""))
        return [*lines[:2], *_without_neighbours(lines[2:], after)]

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


def _without_neighbours(diff: list[str], after: list[str]) -> Iterator[str]:
    """Hide every value that the change leaves as it is, since any of them may be someone's key."""

    def values(lines: Iterable[str]) -> set[str]:
        return {found[0] for line in lines for found in _TOKEN.finditer(line) if not found["key"]}

    kept = values(line[1:] for line in diff if line.startswith("-")) & values(after)
    masker = Masker(os.environ)
    for line in diff:
        if not line.startswith("@"):
            hidden = values([line[1:]]) if line.startswith(" ") else kept
            line = line[0] + masker.text(_hide(hidden, line[1:]))
        yield line


def _hide(values: set[str], line: str) -> str:
    return _TOKEN.sub(lambda found: "..." if found[0] in values else found[0], line)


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
