"""A session's mode, model and options, kept as the requests that would set them again."""

from collections.abc import Sequence

import attrs

from agyproxy.acp.parts import ConfigOption, dig
from agyproxy.acp.requests import (
    OpenSessionResult,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    SetModel,
)

Choice = SetMode | SetModel | SetConfigOption

_SHARED_CATEGORIES = ("mode", "model", "thought_level")


@attrs.define(eq=False, repr=False)
class Choices:
    """A mode or a model can be set in two ways. Each counts once here, in its latest way."""

    session_id: str
    by_setting: dict[str, Choice] = attrs.Factory(dict)

    @classmethod
    def after_opening(cls, session_id: str, result: OpenSessionResult) -> "Choices":
        self = cls(session_id)
        if isinstance(model := dig(result.models, "currentModelId"), str):
            self.note(SetModel(session_id=session_id, model_id=model))
        self.note_options(result.config_options or ())
        if result.modes:
            self.note(SetMode(session_id=session_id, mode_id=result.modes.current_mode_id))
        return self

    def note(self, choice: Choice, result: object = None) -> None:
        """The agent has accepted `choice`."""
        if isinstance(choice, SetMode):
            self.by_setting["mode"] = SetMode(session_id=self.session_id, mode_id=choice.mode_id)
        elif isinstance(choice, SetModel):
            model = SetModel(session_id=self.session_id, model_id=choice.model_id)
            self.by_setting["model"] = model
            # A flat model id holds its own thinking level.
            self.by_setting.pop("thought_level", None)
        elif isinstance(result, SetConfigOptionResult):
            self.note_options(result.config_options, changed=choice.config_id)

    def note_options(self, options: Sequence[ConfigOption], changed: str | None = None) -> None:
        """The agent has listed all of its options."""
        kept = {k: v for k, v in self.by_setting.items() if not isinstance(v, SetConfigOption)}
        listed: dict[str, Choice] = {}
        for option in options:
            shared = option.category in _SHARED_CATEGORIES and option.category not in listed
            setting = str(option.category) if shared else f"option {option.id}"
            # Not every agent shows in its options a mode that was set by `session/set_mode`.
            if setting == "mode" and "mode" in kept and changed not in (None, option.id):
                continue
            listed[setting] = SetConfigOption(
                session_id=self.session_id,
                config_id=option.id,
                value=option.current_value,
                type="boolean" if option.type == "boolean" else None,
            )
        self.by_setting = kept | listed

    def in_order(self) -> list[tuple[str, Choice]]:
        """The model comes first, because it decides which other options there are."""
        return sorted(self.by_setting.items(), key=lambda item: item[0] != "model")

    def value(self, setting: str) -> object:
        match self.by_setting.get(setting):
            case SetMode(mode_id=value) | SetModel(model_id=value) | SetConfigOption(value=value):
                return value
        return None
