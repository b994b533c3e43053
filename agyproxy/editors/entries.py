"""agyproxy's entry in each editor's format."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any, Literal

import attrs

from agyproxy.editors.document import Document

ID = "agyproxy"


@attrs.frozen
class Entry:
    """How an editor is to start agyproxy."""

    launcher: tuple[str, ...]
    remote: str | None = None
    env: Mapping[str, str] = attrs.field(factory=dict)

    def argv(self, previous: Sequence[str] = ()) -> list[str]:
        """The command line. Flags that the user added stay, unless the agent moves elsewhere."""
        added = _arguments(previous)
        if self.remote is None:
            return [*self.launcher, *([] if "connect" in added else added)]
        return [*self.launcher, *(added if self.remote in added else ["connect", self.remote])]


def _arguments(argv: Sequence[str]) -> list[str]:
    """What follows agyproxy's own name, be it a script, a module or the command of `uvx`."""
    for index, word in enumerate(argv):
        if PureWindowsPath(word).stem == ID and argv[index - 1] != "--from":
            return list(argv[index + 1 :])
    return []


@attrs.frozen
class Format:
    """Where a settings file lists its agents, and what an entry looks like there."""

    agents: tuple[str, ...]
    #: "program": `command` is a path and `args` a list. "shell": likewise, but `command` is split
    #: into words. "command" and "argv": that key holds the whole command line as a list.
    style: Literal["program", "shell", "command", "argv"] = "program"
    #: Keys that must have these values, and keys that the user may change.
    fixed: Mapping[str, str] = attrs.field(factory=dict)
    defaults: Mapping[str, str] = attrs.field(factory=dict)
    has_env: bool = True
    #: A list that, unless it is empty, names the only agents that may run.
    allowed: tuple[str, ...] | None = None
    json5: bool = False

    def registered(self, text: str) -> list[str] | None:
        """The command line in agyproxy's entry: None without an entry, empty if it has none."""
        entry = Document(text, self.json5).get([*self.agents, ID])
        if not isinstance(entry, dict):
            return None if entry is None else []
        command, args = entry.get("argv", entry.get("command")), entry.get("args")
        if isinstance(command, str):
            words = [command] if self.style == "program" else _split(command)
            command = [*words, *(args if isinstance(args, list) else [])]
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            return command
        return []

    def register(self, text: str, entry: Entry) -> str:
        document, keys = Document(text, self.json5), [*self.agents, ID]
        ours = {**self.fixed, **self._command(entry.argv(self.registered(text) or ()))}
        env = entry.env if self.has_env else {}
        existing = document.get(keys)
        if isinstance(existing, dict):
            theirs = {key: value for key, value in self.defaults.items() if key not in existing}
            for key, value in (ours | theirs).items():
                document = document.set([*keys, key], value)
            for key in {"command", "args"} - ours.keys():
                document = document.delete([*keys, key])
            for name, value in env.items():
                document = document.set([*keys, "env", name], value)
        else:
            document = document.set(keys, {**ours, **self.defaults} | ({"env": env} if env else {}))
        if self.allowed and document.get(self.allowed):
            document = document.add_to_list(self.allowed, ID)
        return document.text

    def unregister(self, text: str) -> str:
        document = Document(text, self.json5).delete([*self.agents, ID])
        # Emptying the list would allow every agent.
        if self.allowed and document.get(self.allowed) != [ID]:
            document = document.remove_from_list(self.allowed, ID)
        return document.text

    def _command(self, argv: list[str]) -> dict[str, Any]:
        if self.style in ("command", "argv"):
            return {self.style: argv}
        program = shlex.quote(argv[0]) if self.style == "shell" else argv[0]
        return {"command": program, "args": argv[1:]}


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return [command]
