"""What differs between Linux, macOS and Windows for someone who looks for programs."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import attrs


@attrs.frozen
class Machine:
    """An operating system and a user's environment. A folder is absolute or None."""

    environ: Mapping[str, str] = attrs.field(repr=False)
    platform: str = sys.platform

    @property
    def windows(self) -> bool:
        return self.platform == "win32"

    @property
    def home(self) -> Path | None:
        # Some editors pass nothing but PATH; `expanduser` then asks the user database.
        named = self.folder("USERPROFILE" if self.windows else "HOME")
        return named or _absolute(os.path.expanduser("~"))

    def folder(self, variable: str, *under_home: str) -> Path | None:
        """The folder that `variable` names, else its default under the home folder."""
        if named := _absolute(self.environ.get(variable, "")):
            return named
        return self.under_home(*under_home) if under_home else None

    def under_home(self, *parts: str) -> Path | None:
        return home.joinpath(*parts) if (home := self.home) else None

    @property
    def config(self) -> Path | None:
        return self._standard("XDG_CONFIG_HOME", ".config", "Application Support", "APPDATA")

    @property
    def data(self) -> Path | None:
        return self._standard(
            "XDG_DATA_HOME", ".local/share", "Application Support", "LOCALAPPDATA"
        )

    @property
    def cache(self) -> Path | None:
        return self._standard("XDG_CACHE_HOME", ".cache", "Caches", "LOCALAPPDATA")

    def _standard(self, xdg: str, xdg_default: str, macos: str, windows: str) -> Path | None:
        if self.windows:
            return self.folder(windows, "AppData", "Roaming" if windows == "APPDATA" else "Local")
        if self.platform == "darwin":
            return self.under_home("Library", macos)
        return self.folder(xdg, xdg_default)

    def executable(self, name: str) -> str:
        return f"{name}.exe" if self.windows else name

    def search_path(self) -> list[Path]:
        """The entries of PATH that don't depend on the current folder."""
        entries = self.environ.get("PATH", "").split(os.pathsep)
        return [folder for entry in entries if (folder := _absolute(entry))]

    def which(self, name: str) -> Path | None:
        """Like `shutil.which`, but never a file that the workspace could have supplied."""
        names = [f"{name}.exe", f"{name}.cmd", name] if self.windows else [name]
        files = (folder / each for folder in self.search_path() for each in names)
        return next((file for file in files if self.may_run(file)), None)

    def may_run(self, file: Path) -> bool:
        return is_executable(file) and not self.in_workspace(file)

    def in_workspace(self, file: Path) -> bool:
        """Whether `file`, or what it links to, lies in the folder that agyproxy was started in."""
        try:
            workspace = Path.cwd()
        except OSError:
            return False
        # Started in / or in the home folder, agyproxy has no project open.
        if workspace == workspace.parent or (
            (home := self.home) and home.resolve().is_relative_to(workspace)
        ):
            return False
        places = (file.parent.resolve(), file.resolve())
        return any(place.is_relative_to(workspace) for place in places)


def is_executable(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.X_OK)


def _absolute(text: str) -> Path | None:
    return Path(text) if os.path.isabs(text) else None
