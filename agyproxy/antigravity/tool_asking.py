"""Keeping an agent asking, because a guard can refuse only what it is asked about.

An agent runs a tool unasked in a mode such as `yolo`, or after "Allow Always". So `KeepAsking`, at
the agent's end, keeps both from it. `ImpliedApprovals`, at the editor's end, then approves in the
user's name what the guards have let through. Everything between the two sees the user's own choice.
"""

from typing import Any, TypeVar

import attrs

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import (
    ChangeSetting,
    OpenSession,
    OpenSessionResult,
    Prompt,
    PromptResult,
    ResumeSession,
    SetConfigOptionResult,
)
from agyproxy.acp.settings import MODE
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.acp.view import Session
from agyproxy.antigravity.identity import is_stream_json
from agyproxy.antigravity.tool_always import AlwaysKeeper, Permissions
from agyproxy.antigravity.tool_filter import SavedFilters
from agyproxy.antigravity.tool_rules import guards_of, is_guarded, rules_in
from agyproxy.bus import Forward, Misfit, UntypedRequest, on

_Listing = TypeVar("_Listing", SetConfigOptionResult, ConfigOptionUpdate)

#: Agents' ids for modes, in lower case and without punctuation.
APPROVES_ALL = {"yolo", "dangerouslyskippermissions", "bypasspermissions", "fullaccess"}
APPROVES_EDITS = {"autoedit", "acceptedits"}
#: In `auto` the agent decides what to ask about. We can't imitate that, so the user is asked.
_UNASKED = {*APPROVES_ALL, *APPROVES_EDITS, "auto"}
_ASKING = ("default", "ask", "readonly")


def plain_mode(mode: object) -> str:
    return "".join(filter(str.isalnum, str(mode).lower()))


def runs_unasked(session: Session) -> bool:
    """Whether the agent itself is in a mode that approves every tool."""
    return plain_mode(session.mode) in APPROVES_ALL and session.state(Asking).chosen is None


@attrs.define(eq=False, repr=False)
class Asking:
    #: The mode that the user chose, while the agent is kept in its asking mode instead.
    chosen: str | None = None


class KeepAsking(AlwaysKeeper):
    async def make_ask(self, session: Session) -> None:
        """Put the agent in its asking mode, if a guard needs that."""
        state = session.state(Asking)
        if state.chosen is None and (asking := self._in_place_of(session, session.mode)):
            await self._set(
                state, session.mode, session.settings.request_for(session.id, MODE, asking)
            )

    def _in_place_of(self, session: Session, mode: object) -> str | None:
        """The mode that the agent must be in instead of this one, if any."""
        if plain_mode(mode) not in _UNASKED or is_stream_json(self.view.agent):
            return None
        if not (guards := guards_of(self, session)):
            return None
        if asking := _asking_mode(session):
            return asking
        raise guards[0].refusal(
            f"can't be enforced in the mode {mode}, where tools run unasked. Choose another mode"
        )

    async def _set(
        self,
        state: Asking,
        chosen: str | None,
        request: ChangeSetting[Any],
        forward: Forward[Any, Any] | None = None,
    ) -> Any:
        # Set first: the agent may announce its new mode before it answers.
        before, state.chosen = state.chosen, chosen
        try:
            with SavedFilters(self.view).keeping_theirs(request.session_id):
                return await (forward or self.request)(request)
        except BaseException:
            state.chosen = before
            raise

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        session = self.session(request.opened_id(result))
        permissions = session.state(Permissions)
        session.state(Asking).chosen, permissions.always, permissions.kernel_asks = (
            None,
            None,
            False,
        )
        return result

    @on
    async def fork(self, request: UntypedRequest, forward: Forward[Any, Any]) -> Any:
        result = await forward(request)
        if request.method == "session/fork" and isinstance(id := dig(result, "sessionId"), str):
            parent, child = (
                self.session(str(dig(request.params, "sessionId"))),
                self.view._enter(id),
            )
            try:
                opened = {"cwd": parent.cwd or "", **request.params, "sessionId": id}
                child.opened_by = ResumeSession.from_json(opened)
                child.settings._note_opening(OpenSessionResult.from_json(result))
            except Misfit:
                child.opened_by = parent.opened_by
            for each in rules_in(self):
                each.forked(parent, child)
        return result

    @on
    async def change(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
        session = self.session(request)
        if session.settings.name_of(request) != MODE:
            result = await forward(request)
        elif asking := self._in_place_of(session, request.value):
            if request.value not in session.settings.values(MODE):
                return await forward(request)  # For the agent to refuse, or else `prompt` to mend.
            state = session.state(Asking)
            result = await self._set(state, request.value, request.with_value(asking), forward)
        else:
            result = await self._set(session.state(Asking), None, request, forward)
        return self._shown(session, result) if isinstance(result, SetConfigOptionResult) else result

    @on
    def show_options(self, update: ConfigOptionUpdate) -> ConfigOptionUpdate:
        return self._shown(self.session(update), update)

    def _shown(self, session: Session, listing: _Listing) -> _Listing:
        options = [
            attrs.evolve(each, current_value=shown)
            if each.category == MODE
            and (shown := self._shown_mode(session, each.current_value)) != each.current_value
            else each
            for each in listing.config_options
        ]
        same = all(new is old for new, old in zip(options, listing.config_options, strict=True))
        return listing if same else attrs.evolve(listing, config_options=options)

    @on
    def show_mode(self, update: CurrentModeUpdate) -> CurrentModeUpdate:
        shown = self._shown_mode(self.session(update), update.current_mode_id)
        same = shown == update.current_mode_id
        return update if same else attrs.evolve(update, current_mode_id=shown)

    def _shown_mode(self, session: Session, actual: str) -> str:
        state = session.state(Asking)
        if state.chosen and actual == _asking_mode(session):
            return state.chosen
        # The agent can change its mode by itself, as when its own plan is approved.
        state.chosen = None
        if plain_mode(actual) in _UNASKED and is_guarded(self, session):
            self.start_soon(self.make_ask, session)
        return actual

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        if guards := guards_of(self, session):
            for each in guards if is_stream_json(self.view.agent) else ():
                if not each.holds_on_stream_json:
                    raise each.refusal(
                        "can't be enforced on the stream-json channel, where agy never asks "
                        "before a tool runs. Use another channel"
                    )
            if self._has_own_always(session):
                raise self._withdraw_always(session, guards[0])
            await self.make_ask(session)
        return await forward(request)


def _asking_mode(session: Session) -> str | None:
    offered = {plain_mode(mode): mode for mode in session.settings.values(MODE)}
    return next((offered[mode] for mode in _ASKING if mode in offered), None)
