"""A session's modes as the editor sees them."""

from collections.abc import Sequence
from typing import TypeVar

import attrs
import trio

from agyproxy import (
    ConfigOption,
    ConfigOptionUpdate,
    Mode,
    Modes,
    OpenSessionResult,
    SetConfigOptionResult,
)

PLAN = "plan"
_NAME, _DESCRIPTION = "Plan", "Read and plan; nothing is written or run"

_Listing = TypeVar("_Listing", OpenSessionResult, SetConfigOptionResult, ConfigOptionUpdate)


@attrs.define(eq=False, repr=False)
class SessionModes:
    #: The agent's own modes, with any that middleware nearer to it has added.
    offered: Sequence[str] = ()
    planning: bool = False
    #: For a mode, the id by which the editor last chose it.
    spelled: dict[str, str] = attrs.Factory(dict)
    changing: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)

    @property
    def adds_plan(self) -> bool:
        """Whether plan mode is ours, on top of the agent's `default`."""
        return PLAN not in self.offered and "default" in self.offered

    @property
    def choices(self) -> list[str]:
        return [*self.offered, *([PLAN] if self.adds_plan else [])]

    def agent_is_in(self, mode: str) -> str:
        """Note the agent's word on its mode, and return the id to show for it."""
        if not self.adds_plan:
            self.planning = mode == PLAN
        return self._id(PLAN if self.planning else mode)

    def show_modes(self, modes: Modes) -> Modes:
        added = [Mode(id=PLAN, name=_NAME, description=_DESCRIPTION)] if self.adds_plan else []
        listed = [*modes.available_modes, *added]
        return attrs.evolve(
            modes,
            current_mode_id=self.agent_is_in(modes.current_mode_id),
            available_modes=tuple(attrs.evolve(mode, id=self._id(mode.id)) for mode in listed),
        )

    def show_options(self, listing: _Listing) -> _Listing:
        options = tuple(listing.config_options or ())
        shown = tuple(self._show(each) if each.category == "mode" else each for each in options)
        return listing if shown == options else attrs.evolve(listing, config_options=shown)

    def _show(self, option: ConfigOption) -> ConfigOption:
        choices = list(option.options or ())
        if self.adds_plan:
            choices.append({"value": PLAN, "name": _NAME, "description": _DESCRIPTION})
        # An agent's options can lag behind `session/set_mode`, so they never end plan mode.
        return attrs.evolve(
            option,
            current_value=self.agent_is_in(PLAN if self.planning else option.current_value),
            options=tuple(
                {**choice, "value": self._id(choice["value"])} if "value" in choice else choice
                for choice in choices
            ),
        )

    def _id(self, mode: str) -> str:
        return self.spelled.get(mode, mode)
