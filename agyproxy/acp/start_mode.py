"""`--mode`: the mode in which new sessions start."""

import contextlib

import attrs

from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.requests import CloseSession, DeleteSession, NewSession, OpenSessionResult
from agyproxy.acp.settings import MODE
from agyproxy.acp.settings_adapter import settings_shown_to
from agyproxy.acp.updates import AvailableCommandsUpdate, UsageUpdate
from agyproxy.acp.view import Session
from agyproxy.bus import INVALID_PARAMS, Forward, RpcError, on

_Early = AvailableCommandsUpdate | UsageUpdate


class StartMode(Middleware):
    """Set each new session's mode before the editor hears of it, or else fail the session."""

    # Where the editor would stand, so that modes and spellings that middleware adds can be chosen.
    place = Place.EDITOR - 1
    guard = True
    chunks_kept_apart = ()

    def __init__(self, mode: str) -> None:
        self._mode = mode
        #: Editors drop what comes before the session's id, so it waits here.
        self._early: dict[str, list[_Early]] = {}

    @on
    async def new(
        self, request: NewSession, forward: Forward[NewSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        session = self.session(request.opened_id(result))
        self._early[session.id] = []
        forward.afterwards(lambda: self._send_early(session))
        try:
            mode = await self._set_mode(session)
        except RpcError as error:
            await self._discard(session)
            message = f"The session can't start in the mode {self._mode!r}. {error.message}"
            raise RpcError(message, code=INVALID_PARAMS) from None
        options = result.config_options and [
            attrs.evolve(each, current_value=mode) if each.category == MODE else each
            for each in result.config_options
        ]
        modes = result.modes and attrs.evolve(result.modes, current_mode_id=mode)
        return attrs.evolve(result, modes=modes, config_options=options)

    async def _set_mode(self, session: Session) -> str:
        """Returns the mode's id, as the editor is offered it."""
        if not (offered := settings_shown_to(self, session).values(MODE)):
            raise RpcError("This agent has no modes.")
        await self.change_setting(session, MODE, self._mode)
        mode = settings_shown_to(self, session).mode
        # Some agents accept any id, or answer with the mode that they had.
        if mode is None or mode not in offered or (self._mode in offered and mode != self._mode):
            raise RpcError(f"The agent did not take it. Its modes are: {', '.join(offered)}.")
        return mode

    async def _discard(self, session: Session) -> None:
        self._early[session.id].clear()
        can_delete = self.view.agent.supports("sessionCapabilities", "delete")
        with contextlib.suppress(RpcError):
            await self.request(
                (DeleteSession if can_delete else CloseSession)(session_id=session.id)
            )
        self.view._free(session)

    @on
    def hold_early(self, update: _Early) -> _Early | None:
        if update.session_id not in self._early:
            return update
        self._early[update.session_id].append(update)
        return None

    def _send_early(self, session: Session) -> None:
        for update in self._early.pop(session.id):
            self.send(update)
