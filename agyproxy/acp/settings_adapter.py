"""Offering the editor other settings than the agent's, in both of ACP's spellings at once."""

from collections.abc import Sequence
from typing import Any, TypeVar

import attrs

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.parts import ConfigOption, Modes
from agyproxy.acp.requests import (
    OpenSession,
    OpenSessionResult,
    SetConfigOption,
    SetConfigOptionResult,
)
from agyproxy.acp.settings import MODE, SessionSettings, modes_as_option, option_as_modes
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.acp.view import Session
from agyproxy.bus import Forward, on

_Listing = TypeVar("_Listing", OpenSessionResult, SetConfigOptionResult, ConfigOptionUpdate)


class SettingsAdapter(Middleware):
    """Rewrites every listing of settings by `show`. One that comes out the same keeps its bytes.

    A subclass's own request handlers are nearer to the agent: `show` runs after they return.
    """

    def show(self, session: Session, option: ConfigOption) -> Sequence[ConfigOption]:
        """The options to list in place of this one. The older list of modes comes as one, too."""
        return [option]

    @on
    async def _show_opening(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        return self._shown_opening(self.session(request.opened_id(result)), result)

    @on
    async def _show_answer(
        self, request: SetConfigOption, forward: Forward[SetConfigOption, SetConfigOptionResult]
    ) -> SetConfigOptionResult:
        result = await forward(request)
        return self._shown_options(self.session(request), result)

    @on
    def _show_options(self, update: ConfigOptionUpdate) -> ConfigOptionUpdate:
        return self._shown_options(self.session(update), update)

    @on
    def _show_mode(self, update: CurrentModeUpdate) -> CurrentModeUpdate:
        session = self.session(update)
        modes = Modes(current_mode_id=update.current_mode_id, available_modes=session.modes)
        shown = self._shown_modes(session, modes).current_mode_id
        same = shown == update.current_mode_id
        return update if same else attrs.evolve(update, current_mode_id=shown)

    def _shown_opening(self, session: Session, result: OpenSessionResult) -> OpenSessionResult:
        if result.modes and (modes := self._shown_modes(session, result.modes)) is not result.modes:
            result = attrs.evolve(result, modes=modes)
        return self._shown_options(session, result)

    def _shown_options(self, session: Session, listing: _Listing) -> _Listing:
        options = listing.config_options or ()
        shown = tuple(new for option in options for new in self.show(session, option))
        same = _plain(shown) == _plain(options)
        return listing if same else attrs.evolve(listing, config_options=shown)

    def _shown_modes(self, session: Session, modes: Modes) -> Modes:
        option = modes_as_option(modes.current_mode_id, modes.available_modes)
        shown = next((each for each in self.show(session, option) if each.category == MODE), option)
        return modes if _plain([shown]) == _plain([option]) else option_as_modes(shown, modes)


def _plain(options: Sequence[ConfigOption]) -> list[dict[str, Any]]:
    return [option.to_json() for option in options]


def settings_shown_to(middleware: Middleware, session: Session) -> SessionSettings:
    """The agent's settings, as the adapters between it and `middleware` show them."""
    modes = None
    if session.mode is not None:
        modes = Modes(current_mode_id=session.mode, available_modes=session.modes)
    listing = OpenSessionResult(modes=modes, config_options=session.options)
    for each in reversed(middleware._supervisor.chain):
        if each is middleware:
            break
        if isinstance(each, SettingsAdapter) and each._stage.active:
            listing = each._shown_opening(session, listing)
    return SessionSettings.listed_in(listing)
