"""Keeping an agent asking, because a guard can refuse only what it is asked about.

An agent runs a tool unasked in a mode such as `yolo`, or after "Allow Always". So `KeepAsking`, at
the agent's end, keeps both from it. `ImpliedApprovals`, at the editor's end, then approves in the
user's name what the guards have let through. Everything between the two sees the user's own choice.
"""

import json
import os
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import attrs

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.middleware import CoreStage, Middleware, Place
from agyproxy.acp.parts import ToolCallFields, dig
from agyproxy.acp.requests import (
    ChangeSetting,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    Prompt,
    PromptResult,
    RequestPermission,
    ResumeSession,
    SetConfigOptionResult,
)
from agyproxy.acp.settings import MODE
from agyproxy.acp.settings_adapter import settings_shown_to
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate, ToolUpdate
from agyproxy.acp.view import Session, View
from agyproxy.antigravity import phrases
from agyproxy.antigravity.home import conversations_dir
from agyproxy.antigravity.identity import is_antigravity, is_engine, is_kernel, is_stream_json
from agyproxy.antigravity.tool_filter import replace_meta, saved_meta
from agyproxy.antigravity.tool_identity import Tool, candidates, starts_unchecked_subagent
from agyproxy.bus import Forward, Misfit, RpcError, UntypedRequest, on
from agyproxy.records import SessionRecords

_Listing = TypeVar("_Listing", SetConfigOptionResult, ConfigOptionUpdate)
_Call = TypeVar("_Call", ToolCallFields, ToolUpdate)

#: Agents' ids for modes, in lower case and without punctuation.
_APPROVES_ALL = {"yolo", "dangerouslyskippermissions", "bypasspermissions", "fullaccess"}
_APPROVES_EDITS = {"autoedit", "acceptedits"}
#: In `auto` the agent decides what to ask about. We can't imitate that, so the user is asked.
_UNASKED = {*_APPROVES_ALL, *_APPROVES_EDITS, "auto"}
_ASKING = ("default", "ask", "readonly")
#: The sign-in methods of accounts that can have an administrator.
_MANAGED = ("oauth-business", "agent-platform")
_ALWAYS = SessionRecords("allowed-always")
_WILL_NOT_ASK = "It will run commands and change files without asking."


def _plain(mode: object) -> str:
    return "".join(filter(str.isalnum, str(mode).lower()))


class Rule(Middleware):
    """What the two stages need to know of a `ToolGuard`."""

    #: The subject of what the user is told: "Plan mode".
    rule: str = "A guard"
    #: Whether it has the stream-json agent keep its rule. That agent never asks.
    holds_on_stream_json: ClassVar[bool] = False

    def watches(self, session: Session) -> bool:
        """Whether anything is forbidden in this session."""
        return True

    def forked(self, parent: Session, child: Session) -> None:
        """Give a fork what you keep for the session that it was made from."""

    def refusal(self, what: str) -> RpcError:
        """The error that says "`rule` `what`."."""
        return RpcError(f"{self.rule} {what}.", data={"kind": ErrorKind.POLICY})


def _rules(position: Middleware) -> list[Rule]:
    return [each for each in position._supervisor.all_of(Rule) if each._stage.active]


def guards_of(position: Middleware, session: Session) -> list[Rule]:
    """The guards in the same chain as `position` that watch this session."""
    return [each for each in _rules(position) if each.watches(session)]


def is_guarded(position: Middleware, session: Session) -> bool:
    return bool(guards_of(position, session))


def runs_unasked(session: Session) -> bool:
    """Whether the agent itself is in a mode that approves every tool."""
    return _plain(session.mode) in _APPROVES_ALL and session.state(_Asking).chosen is None


@attrs.define(eq=False, repr=False)
class _Asking:
    #: The mode that the user chose, while the agent is kept in its asking mode instead.
    chosen: str | None = None
    #: The calls that the user has allowed always. None until they are needed.
    always: list[list[str | None]] | None = None
    #: The ids of the open permission requests that one of those covers.
    covered: set[str] = attrs.Factory(set)
    #: The ids of those that start a subagent which won't ask.
    unchecked: set[str] = attrs.Factory(set)
    #: Whether the kernel is known to have no "always" of its own for this session.
    kernel_asks: bool = False


@attrs.define(eq=False, repr=False)
class _TurnSoFar:
    asked_about: set[str] = attrs.Factory(set)
    has_unchecked_subagent: bool = False
    restarted: bool = False


class KeepAsking(CoreStage):
    async def make_ask(self, session: Session) -> None:
        """Put the agent in its asking mode, if a guard needs that."""
        state = session.state(_Asking)
        if state.chosen is None and (asking := self._in_place_of(session, session.mode)):
            await self._set(
                state, session.mode, session.settings.request_for(session.id, MODE, asking)
            )

    def may_act_unasked(self, session: Session) -> bool:
        """Whether the running turn can use a tool without asking, whatever its mode."""
        if session.turn is None:
            return False
        return session.turn.state(_TurnSoFar).has_unchecked_subagent or self._has_own_always(
            session
        )

    def _in_place_of(self, session: Session, mode: object) -> str | None:
        """The mode that the agent must be in instead of this one, if any."""
        if _plain(mode) not in _UNASKED or is_stream_json(self.view.agent):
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
        state: _Asking,
        chosen: str | None,
        request: ChangeSetting[Any],
        forward: Forward[Any, Any] | None = None,
    ) -> Any:
        # Set first: the agent may announce its new mode before it answers.
        before, state.chosen = state.chosen, chosen
        try:
            return await (forward or self.request)(request)
        except BaseException:
            state.chosen = before
            raise

    def _has_own_always(self, session: Session) -> bool:
        """Chosen in another client, or with an older agyproxy."""
        state = session.state(_Asking)
        if not state.kernel_asks and is_kernel(self.view.agent) and not self.view.replaying:
            state.kernel_asks = not dig(saved_meta(self.view, session.id), "allowed_tool_calls")
            return not state.kernel_asks
        return False

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        state = self.session(request.opened_id(result)).state(_Asking)
        state.chosen, state.always, state.kernel_asks = None, None, False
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
            for each in _rules(self):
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
            state = session.state(_Asking)
            result = await self._set(state, request.value, request.with_value(asking), forward)
        else:
            result = await self._set(session.state(_Asking), None, request, forward)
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
        state = session.state(_Asking)
        if state.chosen and actual == _asking_mode(session):
            return state.chosen
        # The agent can change its mode by itself, as when its own plan is approved.
        state.chosen = None
        if _plain(actual) in _UNASKED and is_guarded(self, session):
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

    def _withdraw_always(self, session: Session, guard: Rule) -> RpcError:
        so_far = self.turn.state(_TurnSoFar)
        refusal = guard.refusal(
            "can't be enforced here: the kernel has tools that it allows always in this session. "
            "Start a new session"
        )
        if so_far.restarted or not (meta := saved_meta(self.view, session.id)):
            return refusal
        try:
            replace_meta(self.view, session.id, {**meta, "allowed_tool_calls": []})
        except OSError:
            return refusal
        so_far.restarted = True
        self.tell(session.id, f'{guard.rule} has withdrawn the "Allow Always" saved in the kernel.')
        return self.restart_first("it would run some tools without asking")

    @on
    def note_tool(self, update: ToolUpdate) -> ToolUpdate:
        session = self.session(update)
        if update.kind != "other" or session.turn is None:
            return update
        update, so_far = self._with_server(session, update), session.turn.state(_TurnSoFar)
        if update.status == "in_progress" and update.tool_call_id not in so_far.asked_about:
            so_far.has_unchecked_subagent |= starts_unchecked_subagent(update)
        return update

    def _with_server(self, session: Session, call: _Call) -> _Call:
        """Name the server of an eager MCP tool, as the kernel does for the others."""
        said = Tool.of(call)
        tool, *others = candidates(self.view, session, said)
        if others or tool.server == said.server:
            return call
        return attrs.evolve(
            call, meta={**call.meta, "mcp": {"server": tool.server, "tool": tool.name}}
        )

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        session = self.session(request)
        if (call := self._with_server(session, request.tool_call)) is not request.tool_call:
            request = attrs.evolve(request, tool_call=call)
        state, id = session.state(_Asking), call.tool_call_id
        # Plan mode can begin at any time, so Google's agents never get an "always".
        keeps_always = is_antigravity(self.view.agent) or is_guarded(self, session)
        once, always = _option(request, "allow_once"), _option(request, "allow_always")
        scope = _scope(session, call) if keeps_always and once and always else None
        if scope and scope in self._allowed_always(session):
            state.covered.add(id)
        if unchecked := is_kernel(self.view.agent) and starts_unchecked_subagent(call):
            state.unchecked.add(id)
        try:
            result = await forward(request)
        finally:
            state.covered.discard(id)
            state.unchecked.discard(id)
        if session.turn and Tool.of(call).built_in == "start_subagent":
            so_far = session.turn.state(_TurnSoFar)
            so_far.asked_about.add(id)
            so_far.has_unchecked_subagent |= unchecked and request.allowed_by(result)
        if not (scope and once and result.option_id == always):
            return result
        self._allowed_always(session).append(scope)
        try:
            _ALWAYS.write(session.id, {"calls": state.always})
        except RpcError as error:
            self.tell(session.id, f'"Always" holds only for now. {error.message}', "warning")
        return _implied(once)

    def _allowed_always(self, session: Session) -> list[list[str | None]]:
        state = session.state(_Asking)
        if state.always is None:
            state.always = list(_ALWAYS.read(session.id).get("calls", ()))
        return state.always

    def deleted(self, session_id: str) -> None:
        _ALWAYS.write(session_id, {})


def _asking_mode(session: Session) -> str | None:
    offered = {_plain(mode): mode for mode in session.settings.values(MODE)}
    return next((offered[mode] for mode in _ASKING if mode in offered), None)


def _scope(session: Session, call: ToolCallFields) -> list[str | None]:
    """What "always" covers: one tool in one workspace, and for a command only that very line."""
    tool = Tool.of(call)
    if begun := session.tool_calls.get(call.tool_call_id):
        tool = Tool.of(begun) | tool
    detail: str | None
    if tool.command:
        detail = f"{dig(call.raw_input, 'Cwd')}: {tool.command}"
    elif tool.built_in == "read_url_content" or starts_unchecked_subagent(call):
        detail = repr(call.raw_input)
    else:
        detail = None if tool.name else call.title or call.tool_call_id
    return [session.cwd, tool.kind, tool.server, tool.name, detail]


def _option(request: RequestPermission, kind: str) -> str | None:
    """The id of the only option of a kind. With several, the request is a choice for the user."""
    ids = [each.option_id for each in request.options if each.kind == kind]
    return ids[0] if len(ids) == 1 else None


def _implied(option_id: str) -> PermissionResult:
    """Marked, so that middleware can tell it from an approval of this one call."""
    outcome = {"outcome": "selected", "optionId": option_id}
    return PermissionResult(outcome=outcome, meta={"agyproxy": {"implied": True}})


def _is_managed(view: View) -> bool:
    """Whether the kernel's saved sign-in method is an enterprise's. That file has no secrets."""
    if not is_kernel(view.agent) or view.launch.remote or view.replaying:
        return False
    try:
        saved = json.loads(
            conversations_dir(view.launch.env).with_name("settings.json").read_bytes()
        )
    except (OSError, ValueError):
        return False
    return dig(saved, "auth", "type") in _MANAGED


class ImpliedApprovals(CoreStage):
    place = Place.EDITOR

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        session, call = self.session(request), request.tool_call
        state, once = session.state(_Asking), _option(request, "allow_once")
        if once and (call.tool_call_id in state.covered or self._mode_approves(session, request)):
            if session.turn and session.turn.cancelled:
                return PermissionResult.cancelled()
            return _implied(once)
        if call.tool_call_id in state.unchecked:
            warning = {"type": "content", "content": {"type": "text", "text": _WILL_NOT_ASK}}
            title, content = f"{call.title} ({_WILL_NOT_ASK})", [warning, *(call.content or ())]
            request = attrs.evolve(
                request, tool_call=attrs.evolve(call, title=title, content=content)
            )
        return await forward(request)

    def _mode_approves(self, session: Session, request: RequestPermission) -> bool:
        call = request.tool_call
        if call.tool_call_id.startswith(phrases.QUESTION_ID) or call.kind == "switch_mode":
            return False
        if not request.envelope:
            # Of middleware's own dialogs, a mode covers only those about a command.
            if call.kind != "execute":
                return False
        elif not (session.state(_Asking).chosen or is_guarded(self, session)):
            return False  # The agent knows the mode, and has its reasons to ask.
        elif call.kind == "execute" and _is_managed(self.view):
            return False  # A policy may force this request, and it looks like any other.
        elif is_engine(self.view.agent) and not _option(request, "allow_always"):
            return False  # Only the user may allow this one, as for leaving the sandbox.
        mode = _plain(settings_shown_to(self, session).mode)
        if mode in _APPROVES_EDITS and (tool := Tool.of(call)).kind == "edit":
            return is_kernel(self.view.agent) or _in_workspace(session, tool.paths)
        return mode in _APPROVES_ALL


def _in_workspace(session: Session, paths: tuple[str, ...]) -> bool:
    if not (paths and (opened := session.opened_by)):
        return False
    roots = [os.path.realpath(each) for each in (opened.cwd, *opened.additional_directories)]
    real = [Path(os.path.realpath(os.path.join(opened.cwd, path))) for path in paths]
    return all(any(path.is_relative_to(root) for root in roots) for path in real)
