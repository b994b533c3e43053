"""A session's mode, model and other options, whichever way ACP has spelled them.

The mode and the model have lists and requests of their own (the older spelling), and may also be
config options. Here each setting is one `ConfigOption` under one name. No I/O happens here.
"""

import re
from collections.abc import Sequence
from typing import Any, Self

import attrs

from agyproxy.acp.parts import ConfigOption, Mode, Modes, dig
from agyproxy.acp.requests import (
    ChangeSetting,
    OpenSessionResult,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    SetModel,
)
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.bus import JSON

MODE, MODEL, LEVEL = "mode", "model", "thought_level"


@attrs.define(eq=False, repr=False)
class SessionSettings:
    """Each setting is named "mode", "model", "thought_level", or else by its option's id."""

    #: The older list of modes.
    modes: Sequence[Mode] = ()
    _listing: dict[str, ConfigOption] = attrs.Factory(dict)
    #: The names that are no config option of the agent's.
    _older_only: set[str] = attrs.Factory(set)
    #: The values that were last given in the older spelling. A model's may include its level.
    _older_values: dict[str, str] = attrs.Factory(dict)
    #: The older list of models: display names by id.
    _flat_models: dict[str, str] = attrs.Factory(dict)
    #: Kept while a model without levels is chosen, because only the agent knows this option's id.
    _last_levels: ConfigOption | None = None

    @classmethod
    def listed_in(cls, result: OpenSessionResult) -> Self:
        settings = cls()
        settings._note_opening(result)
        return settings

    @property
    def mode(self) -> str | None:
        return self.value(MODE)  # type: ignore[no-any-return]

    @property
    def model(self) -> str | None:
        """A value of the model option, even after `SetModel` with an id that includes a level."""
        return self.value(MODEL)  # type: ignore[no-any-return]

    @property
    def options(self) -> Sequence[ConfigOption]:
        """The agent's config options, with their present values."""
        return tuple(each for name, each in self._listing.items() if name not in self._older_only)

    def option(self, category: str) -> ConfigOption | None:
        return next((option for option in self.options if option.category == category), None)

    def value(self, name: str) -> Any:
        return self._listing[name].current_value if name in self._listing else None

    def values(self, name: str) -> list[str]:
        """What can be chosen."""
        if name == MODE and self.modes:
            return [mode.id for mode in self.modes]
        if name == MODEL and name in self._older_only:
            return list(self._flat_models)
        return self._listing[name].values if name in self._listing else []

    def name_of(self, request: ChangeSetting[Any]) -> str:
        if not isinstance(request, SetConfigOption):
            return MODE if isinstance(request, SetMode) else MODEL
        named = (name for name, each in self._listing.items() if each.id == request.config_id)
        return next(named, request.config_id)

    def request_for(self, session_id: str, name: str, value: Any) -> ChangeSetting[Any]:
        """The request that makes this change, in a spelling that the agent has offered."""
        option = None if name in self._older_only else self._listing.get(name)
        if name == MODE and (self.modes or not option):
            return SetMode(session_id=session_id, mode_id=value)
        if name == MODEL and (not option or value in self._flat_models.keys() - option.values):
            return SetModel(session_id=session_id, model_id=value)
        return _set_option(session_id, option.id if option else name, value)

    def _as_requests(self, session_id: str) -> dict[str, ChangeSetting[Any]]:
        """What would set all this again, by name, each in the spelling that last set it."""
        requests: dict[str, ChangeSetting[Any]] = {}
        # The model comes first, because it decides which other options there are.
        for name in sorted(self._listing, key=lambda name: name != MODEL):
            option = self._listing[name]
            value = self._older_values.get(name, option.current_value)
            if name not in self._older_values.keys() | self._older_only:
                requests[name] = _set_option(session_id, option.id, value)
            elif name == MODE:
                requests[name] = SetMode(session_id=session_id, mode_id=value)
            else:
                requests[name] = SetModel(session_id=session_id, model_id=value)
        if MODEL in self._older_values and self._older_values[MODEL] not in self.values(MODEL):
            # That id includes the level.
            requests.pop(LEVEL, None)
        return requests

    def _note_opening(self, result: OpenSessionResult) -> None:
        self._note_options(result.config_options or ())
        if result.modes:
            self.modes = result.modes.available_modes
            self._note_older(MODE, result.modes.current_mode_id)
        listed = dig(result.models, "availableModels")
        self._flat_models = {
            id: str(each.get("name"))
            for each in (listed if isinstance(listed, list) else ())
            if isinstance(id := dig(each, "modelId"), str)
        }
        if not self.option(MODEL) and isinstance(id := dig(result.models, "currentModelId"), str):
            self._note_older(MODEL, id)

    def _note_change(self, request: ChangeSetting[Any], result: object) -> None:
        """The agent has accepted `request`."""
        if isinstance(result, SetConfigOptionResult):
            older_mode = self._older_values.get(MODE)
            self._note_options(result.config_options)
            # Not every agent shows in its options a mode that was set by `session/set_mode`.
            if older_mode and self.name_of(request) != MODE and request.value != self.mode:
                self._note_older(MODE, older_mode)
        elif isinstance(request, SetMode):
            self._note_older(MODE, request.value)
        elif isinstance(request, SetModel):
            self._note_older(MODEL, request.value)
            self._split_model(request.value)

    def _note_update(self, update: CurrentModeUpdate | ConfigOptionUpdate) -> None:
        if isinstance(update, CurrentModeUpdate):
            self._note_older(MODE, update.current_mode_id)
        else:
            self._note_options(update.config_options)

    def _forget(self, name: str) -> None:
        self._listing.pop(name, None)
        self._older_values.pop(name, None)
        self._older_only.discard(name)

    def _note_options(self, options: Sequence[ConfigOption]) -> None:
        listing: dict[str, ConfigOption] = {}
        for option in options:
            shared = option.category in (MODE, MODEL, LEVEL) and option.category not in listing
            name = str(option.category) if shared else option.id
            taken = not shared and name in (MODE, MODEL, LEVEL)
            listing[f"option {name}" if taken else name] = option
        self._older_only = ({MODE, MODEL} & self._listing.keys()) - listing.keys()
        outdated = set(listing)
        if MODEL in listing and listing[MODEL].current_value == self.model and LEVEL not in listing:
            # With no option for the level, the older id may be the only record of it.
            outdated.remove(MODEL)
        self._older_values = {k: v for k, v in self._older_values.items() if k not in outdated}
        self._listing = listing | {name: self._listing[name] for name in sorted(self._older_only)}
        self._last_levels = listing.get(LEVEL, self._last_levels)

    def _note_older(self, name: str, value: str) -> None:
        if name not in self._listing:
            self._listing[name] = _select(name, value, ())
            self._older_only.add(name)
        self._listing[name] = attrs.evolve(self._listing[name], current_value=value)
        self._older_values[name] = value

    def _split_model(self, model_id: str) -> None:
        """`session/set_model` is answered without the options, so work out what they now are."""
        option = self.option(MODEL)
        if not option or not (self._last_levels or model_id in self._flat_models):
            return
        family, level = self._family_and_level(option, model_id)
        self._listing[MODEL] = attrs.evolve(option, current_value=family)
        if family == model_id and family in option.values and family not in self._flat_models:
            # With a family alone, the agent keeps the level.
            return
        last = self._last_levels
        if not (level and last):
            self._listing.pop(LEVEL, None)
            return
        siblings = (self._family_and_level(option, id) for id in self._flat_models)
        levels = [each for of, each in siblings if of == family and each] or last.values
        # The levels that the agent has shown keep their order and their names.
        choices = [choice for choice in last.options or () if choice.get("value") in levels]
        choices += [{"value": new, "name": new.title()} for new in levels if new not in last.values]
        self._listing[LEVEL] = attrs.evolve(last, current_value=level, options=choices)

    def _family_and_level(self, option: ConfigOption, model_id: str) -> tuple[str, str | None]:
        if model_id in option.values:
            return model_id, None
        if families := [each for each in option.values if model_id.startswith(f"{each}-")]:
            family = max(families, key=len)
            return family, model_id.removeprefix(f"{family}-")
        # An irregular id shows its family only by its display name: "Family (Level)".
        if named := re.fullmatch(r"(.+) \((\w+)\)", self._flat_models.get(model_id, "")):
            for choice in option.options or ():
                if choice.get("name") == named[1] and "value" in choice:
                    return choice["value"], named[2].lower()
        return model_id, None


def modes_as_option(current: str, modes: Sequence[Mode]) -> ConfigOption:
    return _select(MODE, current, [_renamed(mode.to_json(), "id", "value") for mode in modes])


def option_as_modes(option: ConfigOption, original: Modes) -> Modes:
    modes = tuple(Mode.from_json(_renamed(each, "value", "id")) for each in option.options or ())
    return attrs.evolve(original, current_mode_id=option.current_value, available_modes=modes)


def _renamed(members: JSON, old: str, new: str) -> JSON:
    return {new if key == old else key: value for key, value in members.items()}


def _select(name: str, current: str, choices: Sequence[JSON]) -> ConfigOption:
    return ConfigOption(
        id=name, name=name, category=name, type="select", current_value=current, options=choices
    )


def _set_option(session_id: str, id: str, value: object) -> SetConfigOption:
    type = "boolean" if isinstance(value, bool) else None
    return SetConfigOption(session_id=session_id, config_id=id, value=value, type=type)
