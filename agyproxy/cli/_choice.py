"""The channel and program that the user has chosen, and saving them in `config.toml`."""

from pathlib import Path
from typing import Self

import attrs
import tomlkit
from tomlkit.exceptions import TOMLKitError

from agyproxy import paths
from agyproxy.antigravity import channels
from agyproxy.antigravity.machine import Machine
from agyproxy.editors import files
from agyproxy.editors.files import Change
from agyproxy.errors import UserError


@attrs.frozen
class Choice:
    channel: str = "auto"
    binary_path: Path | None = None

    @classmethod
    def current(cls, machine: Machine) -> Self:
        saved = _parse(files.read(config_file()) or "")
        channel = machine.environ.get("AGYPROXY_CHANNEL") or saved.get("channel", "auto")
        binary = machine.environ.get("AGYPROXY_BINARY_PATH") or saved.get("binary_path")
        return cls(str(channel), Path(str(binary)) if binary else None)

    def select(self, machine: Machine) -> channels.Selection:
        return channels.select(self.channel, self.binary_path, machine)

    def saving(self) -> Change:
        """The change to `config.toml` that makes this the default."""
        before = files.read(config_file())
        config = _parse(before or "")
        values = {"channel": self.channel, "binary_path": self.binary_path}
        for key, value in values.items():
            if value is None:
                config.pop(key, None)
            elif config.get(key) != str(value):
                config[key] = str(value)
        return Change(config_file(), before, tomlkit.dumps(config))


def config_file() -> Path:
    return paths.config_dir() / "config.toml"


def _parse(text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text.removeprefix("\ufeff"))
    except TOMLKitError as error:
        raise UserError(f"{config_file()}: {error}") from None
