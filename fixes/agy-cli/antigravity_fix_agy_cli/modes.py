"""Showing the editor a mode that `agy acp` doesn't have."""

from collections.abc import Sequence

import attrs

from agyproxy import ConfigOption, Mode, Modes

YOLO = "yolo"
#: What `agy` is in while a session is in `YOLO`.
BASE = "default"

_NAME, _DESCRIPTION = "Approve all", "Every tool runs without asking"


def with_yolo(modes: Modes, chosen: bool) -> Modes:
    others = [mode for mode in modes.available_modes if mode.id != YOLO]
    return attrs.evolve(
        modes,
        current_mode_id=YOLO if chosen else modes.current_mode_id,
        available_modes=[*others, Mode(id=YOLO, name=_NAME, description=_DESCRIPTION)],
    )


def with_yolo_option(options: Sequence[ConfigOption], chosen: bool) -> list[ConfigOption]:
    def extended(option: ConfigOption) -> ConfigOption:
        others = [each for each in option.options or () if each.get("value") != YOLO]
        return attrs.evolve(
            option,
            current_value=YOLO if chosen else option.current_value,
            options=[*others, {"value": YOLO, "name": _NAME, "description": _DESCRIPTION}],
        )

    return [extended(each) if each.category == "mode" else each for each in options]


def current_mode(options: Sequence[ConfigOption]) -> object:
    return next((each.current_value for each in options if each.category == "mode"), None)
