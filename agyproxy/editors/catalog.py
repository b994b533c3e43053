"""The editors that agyproxy knows, and where they keep their settings."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import attrs

from agyproxy.antigravity.machine import Machine
from agyproxy.editors import files
from agyproxy.editors.entries import Entry, Format
from agyproxy.editors.files import Change
from agyproxy.editors.jsonc import ParseError
from agyproxy.errors import UserError

Places = Callable[[Machine], list[Path | None]]

#: avante passes on only PATH. These lead to our folders, the sign-in, a browser and the network.
_NEEDED_VARIABLES = (
    *("HOME", "AGYPROXY_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("GEMINI_HOME", "GEMINI_API_KEY", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY"),
    *("HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE"),
)


@attrs.frozen
class Editor:
    """An editor whose settings agyproxy can write."""

    name: str
    title: str
    programs: tuple[str, ...]
    #: The usual settings file, then those of the editor's other editions.
    places: Places
    format: Format
    next_step: str

    def installed(self, machine: Machine) -> bool:
        if self.name == "jetbrains" and machine.config and (machine.config / "JetBrains").is_dir():
            return True
        return bool(self._in_use(machine)) or any(map(machine.which, self.programs))

    def settings(self, machine: Machine) -> list[Path]:
        if in_use := self._in_use(machine):
            return in_use
        if usual := self.places(machine)[0]:
            return [usual]
        raise UserError(f"There is no home folder to hold {self.title}'s settings. Set HOME.")

    def _in_use(self, machine: Machine) -> list[Path]:
        places = dict.fromkeys(self.places(machine))
        return [path for path in places if path and os.path.isdir(path.parent)]

    def registered(self, path: Path) -> list[str] | None:
        return self.format.registered(self._read(path) or "")

    def registration(self, path: Path, entry: Entry) -> Change:
        before = self._read(path)
        try:
            return Change(path, before, self.format.register(before or "", entry))
        except ParseError as error:
            raise _left_alone(path, error) from None

    def removal(self, path: Path) -> Change:
        before = self._read(path)
        if before is None or (after := self.format.unregister(before)) == before:
            return Change(path, before, before)
        # If nothing else has changed since the backup, the objects made for the entry go too.
        backup = files.read(files.backup_path(path))
        try:
            redone = self.format.register(backup or "", Entry(("agyproxy",)))
        except ParseError:
            return Change(path, before, after)
        if self.format.unregister(redone) != after:
            return Change(path, before, after)
        if backup is None:
            return Change(path, before, after if path.is_symlink() else None)
        return Change(path, before, self.format.unregister(backup))

    def _read(self, path: Path) -> str | None:
        text = files.read(path)
        try:
            self.format.registered(text or "")
        except ParseError as error:
            raise _left_alone(path, error) from None
        return text


def _left_alone(path: Path, error: ParseError) -> UserError:
    return UserError(f"{path}, {error}. The file is left as it is; correct it and try again.")


@attrs.frozen
class ManualEditor:
    """An editor that is configured in code, so the user pastes a snippet."""

    name: str
    title: str
    programs: tuple[str, ...]
    #: Takes the command line, and the variables that it needs.
    snippet: Callable[[list[str], Mapping[str, str]], str]

    def installed(self, machine: Machine) -> bool:
        return any(map(machine.which, self.programs))


def _under(folder: Path | None, name: str) -> Path | None:
    return folder and folder / name


def named_path(machine: Machine, variable: str) -> Path | None:
    """A path from the environment of a program that expands `~` itself."""
    value = machine.environ.get(variable, "")
    return machine.under_home(value[2:]) if value.startswith("~/") else machine.folder(variable)


def _zed(machine: Machine) -> list[Path | None]:
    if machine.windows:
        return [_under(machine.config, "Zed/settings.json")]
    if machine.platform == "darwin":
        return [machine.under_home(".config/zed/settings.json")]
    flatpak = machine.folder("FLATPAK_XDG_CONFIG_HOME", ".var/app/dev.zed.Zed/config")
    return [_under(folder, "zed/settings.json") for folder in (machine.config, flatpak)]


def _paseo(machine: Machine) -> list[Path | None]:
    return [
        _under(named_path(machine, "PASEO_HOME") or machine.under_home(".paseo"), "config.json")
    ]


def _vscode(machine: Machine) -> list[Path | None]:
    editions = ("Code", "Code - Insiders", "Code - OSS", "VSCodium")
    return [_under(machine.config, f"{edition}/User/settings.json") for edition in editions]


def _openclaw(machine: Machine) -> list[Path | None]:
    state = named_path(machine, "OPENCLAW_STATE_DIR") or machine.under_home(".openclaw")
    return [named_path(machine, "OPENCLAW_CONFIG_PATH") or _under(state, "openclaw.json")]


def _quoted(argv: list[str], separator: str) -> str:
    # A JSON string is also a string of Lua and of Emacs Lisp.
    return separator.join(json.dumps(word, ensure_ascii=False) for word in argv)


def _with_env(argv: list[str], env: Mapping[str, str]) -> list[str]:
    """For an editor that inherits the environment. Windows has no `env`, so there that must do."""
    if not env or sys.platform == "win32":
        return argv
    return ["/usr/bin/env", *(f"{name}={value}" for name, value in env.items()), *argv]


def _neovim(argv: list[str], env: Mapping[str, str]) -> str:
    variables = {name: f'os.getenv("{name}")' for name in _NEEDED_VARIABLES}
    variables |= {name: _quoted([value], "") for name, value in env.items()}
    table = "".join(f"      {name} = {value},\n" for name, value in variables.items())
    return f"""\
-- CodeCompanion, under adapters.acp:
agyproxy = function()
  return require("codecompanion.adapters").extend("opencode", {{
    name = "agyproxy",
    formatted_name = "Antigravity",
    commands = {{ default = {{ {_quoted(_with_env(argv, env), ", ")} }} }},
    defaults = {{ timeout = 120000 }},
  }})
end,

-- avante:
provider = "agyproxy",
acp_providers = {{
  agyproxy = {{
    command = {_quoted(argv[:1], "")},
    args = {{ {_quoted(argv[1:], ", ")} }},
    env = {{
{table}    }},
  }},
}},"""


def _emacs(argv: list[str], env: Mapping[str, str]) -> str:
    return f"""\
;; agent-shell
(setq agent-shell-antigravity-acp-command '({_quoted(_with_env(argv, env), " ")}))
;; Otherwise each start replaces the sign-in method that `agyproxy login` has saved.
(with-eval-after-load 'agent-shell-antigravity
  (setq agent-shell-antigravity-authentication
        (agent-shell-antigravity-make-authentication :none t)))"""


def _toad(argv: list[str], env: Mapping[str, str]) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    command = join(["toad", "acp", join(_with_env(argv, env))])
    return f"# Toad has no settings for an agent. Start it in your project with:\n{command}"


EDITORS: tuple[Editor | ManualEditor, ...] = (
    Editor(
        "zed",
        "Zed",
        ("zed", "zeditor"),
        _zed,
        Format(("agent_servers",), fixed={"type": "custom"}),
        "Start a new agyproxy thread in the agent panel.",
    ),
    Editor(
        "paseo",
        "Paseo",
        ("paseo",),
        _paseo,
        Format(
            ("agents", "providers"),
            "command",
            fixed={"extends": "acp"},
            defaults={"label": "Antigravity (agyproxy)"},
        ),
        'Choose "Antigravity (agyproxy)" for a new agent.',
    ),
    Editor(
        "jetbrains",
        "JetBrains",
        (),
        lambda machine: [machine.under_home(".jetbrains/acp.json")],
        Format(("agent_servers",)),
        "Choose agyproxy in AI Chat.",
    ),
    Editor(
        "vscode",
        "VS Code",
        ("code", "code-oss", "codium"),
        _vscode,
        Format(("acp.agents",)),
        "Connect to agyproxy in the ACP Client extension.",
    ),
    Editor(
        "acpx",
        "acpx",
        ("acpx",),
        lambda machine: [machine.under_home(".acpx/config.json")],
        Format(("agents",), "argv", has_env=False),
        "Try `acpx agyproxy exec hello`.",
    ),
    Editor(
        "openclaw",
        "OpenClaw",
        ("openclaw",),
        _openclaw,
        Format(
            ("plugins", "entries", "acpx", "config", "agents"),
            "shell",
            has_env=False,
            allowed=("acp", "allowedAgents"),
            json5=True,
        ),
        "With the @openclaw/acpx plugin enabled, send `/acp spawn agyproxy`.",
    ),
    ManualEditor("neovim", "Neovim", ("nvim",), _neovim),
    ManualEditor("toad", "Toad", ("toad",), _toad),
    ManualEditor("emacs", "Emacs", ("emacs",), _emacs),
)
