"""Where each host loads plugins from, and how agyproxy's is put there.

The plugin is copied rather than linked, since an upgrade of Python or a cleaned uv cache moves the
package while its command keeps working.
"""

import contextlib
import json
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from agyproxy import paths
from agyproxy.antigravity.machine import Machine
from agyproxy.editors import files
from agyproxy.editors.catalog import Editor, named_path
from agyproxy.editors.entries import ID, Entry
from agyproxy.errors import UserError
from agyproxy.hosts.openclaw import MANIFEST, OPENCLAW, with_models

_SOURCES = Path(__file__).with_name("plugins")
_SETTINGS = "settings.json"
_LISTING_SECONDS = 60


@attrs.frozen
class Host:
    """A program that gets Antigravity as a model, through a plugin."""

    name: str
    title: str
    #: The folder that holds its `extensions`.
    home: Callable[[Machine], Path | None]
    #: The plugin's files: each one's name there, and its name in `plugins/`.
    sources: Mapping[str, str]
    next_step: str
    #: The settings in which the plugin must also be turned on.
    editor: Editor | None = None
    warning: str | None = None

    def installed(self, machine: Machine) -> bool:
        # Other programs are called `pi` and `omp` too, so the command proves nothing.
        home = self.home(machine)
        return bool(home and home.is_dir()) or bool(self.editor and self.editor.installed(machine))

    def folder(self, machine: Machine) -> Path:
        if not (home := self.home(machine)):
            raise UserError(f"There is no home folder to hold {self.title}'s plugin. Set HOME.")
        return home / "extensions" / ID

    def settings(self, machine: Machine) -> list[Path]:
        return [self.folder(machine) / _SETTINGS]

    def registered(self, path: Path) -> list[str] | None:
        """The command that the plugin with these settings starts. None without a plugin."""
        command = _read_settings(path).get("command")
        return list(map(str, command)) if isinstance(command, list) else None

    def outdated(self, machine: Machine, entry: Entry) -> dict[Path, str]:
        """The plugin's files that are missing or differ, with the text that each should have."""
        if entry.remote:
            raise UserError(f"{self.title} can't use --remote: its tools are on this machine only.")
        folder = self.folder(machine)
        ours = {"command": entry.launcher, "env": dict(entry.env), "state": str(self._state())}
        defaults = {} if self.editor else {"antigravityTools": False}
        settings = defaults | _read_settings(folder / _SETTINGS) | ours
        # The settings come first: they mark the folder as ours if the rest is interrupted.
        texts = {_SETTINGS: json.dumps(settings, indent=2) + "\n"}
        if not (folder / _SETTINGS).exists() and any(folder.glob("*")):
            raise UserError(f"{folder} holds another plugin. Move it away, and try again.")
        texts |= {name: files.read(_SOURCES / each) or "" for name, each in self.sources.items()}
        if MANIFEST in texts:
            texts[MANIFEST] = with_models(texts[MANIFEST], self.models())
        wanted = {folder / name: text for name, text in texts.items()}
        return {path: text for path, text in wanted.items() if files.read(path) != text}

    def uninstall(self, machine: Machine) -> None:
        """Delete the plugin. Files that the user has put beside it stay."""
        folder = self.folder(machine)
        try:
            for name in (*self.sources, _SETTINGS):
                (folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"Can't delete {error.filename}: {error.strerror}.") from None
        with contextlib.suppress(OSError):
            folder.rmdir()

    def fetch_models(self, entry: Entry) -> None:
        """Save the account's models for the plugin. Nothing changes if they can't be listed."""
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            listing = subprocess.run(
                [*entry.launcher, "models", "--json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=_LISTING_SECONDS,
            ).stdout
            if json.loads(listing) != self.models():
                write({self._state() / "models.json": listing.decode()})

    def models(self) -> list[dict[str, Any]]:
        """The rows of `agyproxy models --json`, as last saved."""
        with contextlib.suppress(ValueError):
            return list(json.loads(files.read(self._state() / "models.json") or ""))
        return []

    def _state(self) -> Path:
        return paths.state_dir() / "hosts" / self.name


def write(texts: Mapping[Path, str]) -> None:
    for path, text in texts.items():
        try:
            paths.private_dir(path.parent)
            with paths.writing_whole(path) as draft:
                draft.write(text.encode())
        except OSError as error:
            raise UserError(f"Can't write {path}: {error.strerror}.") from None


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads((files.read(path) or "{}").removeprefix("\ufeff"))
    except ValueError as error:
        raise UserError(f"{path} is not JSON: {error}. Correct it and try again.") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold an object. Correct it and try again.")
    return settings


def _pi(machine: Machine) -> Path | None:
    return named_path(machine, "PI_CODING_AGENT_DIR") or machine.under_home(".pi/agent")


def _oh_my_pi(machine: Machine) -> Path | None:
    root = machine.environ.get("PI_CONFIG_DIR") or ".omp"
    profile = machine.environ.get("OMP_PROFILE", machine.environ.get("PI_PROFILE"))
    if profile and profile != "default":
        return machine.under_home(root, "profiles", profile, "agent")
    return named_path(machine, "PI_CODING_AGENT_DIR") or machine.under_home(root, "agent")


def _openclaw(machine: Machine) -> Path | None:
    return named_path(machine, "OPENCLAW_STATE_DIR") or machine.under_home(".openclaw")


def _provider(entry: str) -> dict[str, str]:
    modules = "agent commands conversation provider reply state tool-server transcript"
    return {"index.js": entry} | {f"{name}.mjs": f"{name}.mjs" for name in modules.split()}


HOSTS = (
    Host("pi", "pi", _pi, _provider("pi.js"), "In pi, choose an agyproxy model with /model."),
    Host(
        "omp",
        "Oh My Pi",
        _oh_my_pi,
        _provider("omp.js"),
        "In Oh My Pi, choose an agyproxy model with /model.",
    ),
    Host(
        "openclaw",
        "OpenClaw",
        _openclaw,
        {
            "index.mjs": "openclaw.mjs",
            "agent.mjs": "agent.mjs",
            "package.json": "openclaw.package.json",
            MANIFEST: MANIFEST,
        },
        "Run `openclaw models set agyproxy/default`, or name a model, and restart the gateway.",
        OPENCLAW,
        "OpenClaw's documentation warns that Google's terms (https://antigravity.google/terms) "
        "forbid using an Antigravity sign-in from other programs. You risk your account.",
    ),
)
