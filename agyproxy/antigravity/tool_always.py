"""Keeping from an agent the permissions that outlast one call.

"Allow Always" is remembered here, and the agent is told "once". Starting a subagent of the model's
own making is such a permission too, since the engine checks none of its tools.
"""

from typing import TypeVar

import attrs

from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.parts import ToolCallFields, dig
from agyproxy.acp.requests import (
    PermissionResult,
    RequestPermission,
)
from agyproxy.acp.updates import ToolUpdate
from agyproxy.acp.view import Session
from agyproxy.antigravity.identity import is_antigravity, is_kernel
from agyproxy.antigravity.tool_filter import replace_meta, saved_meta
from agyproxy.antigravity.tool_identity import Tool, candidates, starts_unchecked_subagent
from agyproxy.antigravity.tool_rules import Rule, is_guarded
from agyproxy.bus import Forward, RpcError, on
from agyproxy.records import SessionRecords

_Call = TypeVar("_Call", ToolCallFields, ToolUpdate)

_ALWAYS = SessionRecords("allowed-always")


@attrs.define(eq=False, repr=False)
class Permissions:
    """A session's permissions that outlast one call, and its open requests."""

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


class AlwaysKeeper(CoreStage):
    """The half of `KeepAsking` that handles permission requests."""

    def may_act_unasked(self, session: Session) -> bool:
        """Whether the running turn can use a tool without asking, whatever its mode."""
        if session.turn is None:
            return False
        return session.turn.state(_TurnSoFar).has_unchecked_subagent or self._has_own_always(
            session
        )

    def _has_own_always(self, session: Session) -> bool:
        """Chosen in another client, or with an older agyproxy."""
        state = session.state(Permissions)
        if not state.kernel_asks and is_kernel(self.view.agent) and not self.view.replaying:
            state.kernel_asks = not dig(saved_meta(self.view, session.id), "allowed_tool_calls")
            return not state.kernel_asks
        return False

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
        state, id = session.state(Permissions), call.tool_call_id
        # Plan mode can begin at any time, so Google's agents never get an "always".
        keeps_always = is_antigravity(self.view.agent) or is_guarded(self, session)
        once, always = only_option(request, "allow_once"), only_option(request, "allow_always")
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
        return implied(once)

    def _allowed_always(self, session: Session) -> list[list[str | None]]:
        state = session.state(Permissions)
        if state.always is None:
            state.always = list(_ALWAYS.read(session.id).get("calls", ()))
        return state.always

    def deleted(self, session_id: str) -> None:
        _ALWAYS.write(session_id, {})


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


def only_option(request: RequestPermission, kind: str) -> str | None:
    """The id of the only option of a kind. With several, the request is a choice for the user."""
    ids = [each.option_id for each in request.options if each.kind == kind]
    return ids[0] if len(ids) == 1 else None


def implied(option_id: str) -> PermissionResult:
    """Marked, so that middleware can tell it from an approval of this one call."""
    outcome = {"outcome": "selected", "optionId": option_id}
    return PermissionResult(outcome=outcome, meta={"agyproxy": {"implied": True}})
