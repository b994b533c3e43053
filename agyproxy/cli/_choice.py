"""The channel and program that the user has chosen, and saving them in `config.toml`."""

from pathlib import Path
from typing import Self

import attrs

from agyproxy import paths
from agyproxy.antigravity import channels
from agyproxy.antigravity.machine import Machine
from agyproxy.cli._settings import current_settings
from agyproxy.editors import files
from agyproxy.editors.files import Change
from agyproxy.errors import UserError


@attrs.frozen
class Choice:
    channel: str = "auto"
    binary_path: Path | None = None

    @classmethod
    def current(cls) -> Self:
        general = current_settings().general
        return cls(general.channel, general.binary_path)

    def select(self, machine: Machine) -> channels.Selection:
        return channels.select(self.channel, self.binary_path, machine)

    def saving(self) -> Change:
        """The change to `config.toml` that makes this the default."""
        import tomlkit

        file = paths.config_dir() / "config.toml"
        before = files.read(file)
        text = (before or "").removeprefix("\ufeff")
        try:
            config = tomlkit.parse(text)
        except ValueError as error:
            raise UserError(f"Can't read {file}: {error}.") from None
        if "binary-path" in config:
            config["binary_path"] = config.pop("binary-path")
        values = {"channel": self.channel, "binary_path": self.binary_path}
        for key, value in values.items():
            if value is None:
                config.pop(key, None)
            elif config.get(key) != str(value):
                config[key] = str(value)
        after = tomlkit.dumps(config)
        if after == text:
            return Change(file, before, before)
        if "\r\n" in text:
            after = after.replace("\r\n", "\n").replace("\n", "\r\n")
        return Change(file, before, (before or "").removesuffix(text) + after)
