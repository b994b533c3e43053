"""A session's mode, model and other options."""

from collections.abc import Sequence

import attrs

from agyproxy.acp.parts import ConfigOption, Mode


@attrs.define(eq=False, repr=False)
class SessionSettings:
    mode: str | None = None
    modes: Sequence[Mode] = ()
    model: str | None = None
    options: Sequence[ConfigOption] = ()

    def option(self, category: str) -> ConfigOption | None:
        return next((option for option in self.options if option.category == category), None)

    def note_options(self, options: Sequence[ConfigOption]) -> None:
        self.options = options
        if mode := self.option("mode"):
            self.mode = mode.current_value
        if model := self.option("model"):
            self.model = model.current_value
