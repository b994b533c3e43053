"""Finding the skills of one session. All of this blocks."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agyproxy import dig
from antigravity_fix_skills.skill_file import SkillText, parse

#: A skill may have to travel in a prompt, of which the kernel keeps 192,000 bytes.
MAX_FILE_BYTES = 2**17
MAX_SKILLS = 500
_MAX_ROOTS_IN_A_LIST = 100
_MAX_ENTRIES_IN_A_ROOT = 5000

_WORKSPACE_LISTS = (".agents", "", ".codex", ".gemini/config")
_WORKSPACE_ROOTS = (".gemini", ".agents", ".codex", "")


class Skill(NamedTuple):
    text: SkillText
    #: As it was found, with no link followed.
    file: Path
    is_users_own: bool


class _Root(NamedTuple):
    path: Path
    #: The workspace that it must stay inside. None for the user's own.
    workspace: Path | None
    #: Whether a `skills.json` names it, so that it ought to exist.
    listed: bool = False


class Search:
    """The skills in the user's folders and then in some workspaces. The first of a name wins."""

    def __init__(self, workspaces: Sequence[Path], home: Path, gemini: Path) -> None:
        self.skills: dict[str, Skill] = {}
        #: What was skipped, and why.
        self.problems: dict[Path, str] = {}
        #: By name, a workspace's skill that differs from the user's own of that name.
        self.overruled: dict[str, Path] = {}
        self._home, self._gemini = home, gemini
        #: By name, every file that might answer to it, even a broken or overruled one.
        self._claims: dict[str, set[Path]] = {}
        for root in dict.fromkeys(self._roots(workspaces)):
            for file in self._files(root):
                self._add(file, root.workspace)

    def kernel_files(self, name: str, workspaces: Sequence[Path]) -> set[Path]:
        """The files that the kernel itself might take for `/name`."""
        roots = [self._gemini / "config", self._gemini / "antigravity-cli"]
        roots += [each / folder for each in workspaces for folder in (".gemini", ".agents")]
        roots = [root / "skills" for root in roots]
        return {file for file in self._claims.get(name, ()) if file.parent.parent in roots}

    def _roots(self, workspaces: Sequence[Path]) -> Iterator[_Root]:
        own = [self._gemini / "config", self._home / ".agents", self._home / ".codex"]
        # A repository is a stranger's text, and must not take over a command that the user wrote.
        for folder in own:
            yield from self._listed(folder / "skills.json", None)
        for folder in (own[0], self._gemini / "antigravity-cli", *own[1:]):
            yield _Root(folder / "skills", None)
        for workspace in workspaces:
            # A session in the home folder doesn't make the user's own folders a workspace's.
            for folder in (workspace / name for name in _WORKSPACE_LISTS):
                if folder not in own:
                    yield from self._listed(folder / "skills.json", workspace)
            for folder in (workspace / name for name in _WORKSPACE_ROOTS):
                if folder not in own:
                    yield _Root(folder / "skills", workspace)

    def _listed(self, file: Path, workspace: Path | None) -> list[_Root]:
        if not os.path.lexists(file):
            return []
        try:
            entries = dig(json.loads(_read(file, workspace)), "entries")
            # Other tools have a skills.json too.
            if entries is None:
                return []
            paths = [dig(each, "path") for each in entries] if isinstance(entries, list) else []
            if not isinstance(entries, list) or not all(isinstance(path, str) for path in paths):
                raise ValueError('"entries" must be a list of {"path": "…"}')
            if len(paths) > _MAX_ROOTS_IN_A_LIST:
                raise ValueError(f"it has more than {_MAX_ROOTS_IN_A_LIST} entries")
        except (OSError, ValueError, RecursionError) as error:
            self._skip(file, error)
            return []
        base = workspace or self._home
        expanded = [base / os.path.expanduser(path.strip().replace("\\", "/")) for path in paths]
        return [_Root(Path(os.path.normpath(path)), workspace, listed=True) for path in expanded]

    def _files(self, root: _Root) -> list[Path]:
        try:
            if root.workspace and not root.path.is_relative_to(root.workspace):
                raise ValueError("it lies outside the workspace")
            with os.scandir(root.path) as entries:
                names = [each.name for each in itertools.islice(entries, _MAX_ENTRIES_IN_A_ROOT)]
        except (FileNotFoundError, NotADirectoryError):
            if root.listed:
                self.problems[root.path] = "a skills.json lists it, but there is no such folder"
            return []
        except (OSError, ValueError) as error:
            self._skip(root.path, error)
            return []
        if len(names) == _MAX_ENTRIES_IN_A_ROOT:
            self.problems[root.path] = f"only {_MAX_ENTRIES_IN_A_ROOT} of its entries are read"
        files = (root.path / name / "SKILL.md" for name in ["", *sorted(names)])
        return [file for file in files if os.path.lexists(file)]

    def _add(self, file: Path, workspace: Path | None) -> None:
        self._claims.setdefault(file.parent.name, set()).add(file)
        if len(self.skills) >= MAX_SKILLS:
            self.problems[file.parent.parent] = f"there are more than {MAX_SKILLS} skills"
            return
        try:
            text = parse(_read(file, workspace).decode("utf-8-sig"), file.parent.name)
        except (OSError, ValueError) as error:
            self._skip(file, error)
            return
        self._claims.setdefault(text.name, set()).add(file)
        first = self.skills.setdefault(text.name, Skill(text, file, workspace is None))
        if workspace and first.is_users_own and first.text != text:
            self.overruled.setdefault(text.name, file)

    def _skip(self, path: Path, error: Exception) -> None:
        if isinstance(error, UnicodeDecodeError):
            self.problems[path] = "it is not UTF-8"
        elif isinstance(error, json.JSONDecodeError):
            self.problems[path] = f"it is not JSON ({error.msg}, line {error.lineno})"
        else:
            self.problems[path] = getattr(error, "strerror", None) or str(error)


def _read(file: Path, workspace: Path | None) -> bytes:
    real = Path(os.path.realpath(file))
    if workspace and not real.is_relative_to(os.path.realpath(workspace)):
        raise ValueError("it lies outside the workspace")
    # Opening a named pipe would wait for ever.
    if not real.is_file():
        raise ValueError("it is not a file")
    with real.open("rb") as opened:
        data = opened.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 1024} KiB")
    return data
