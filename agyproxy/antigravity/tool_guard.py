"""The base of middleware that forbids tools."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import trio

from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.requests import (
    CreateTerminal,
    OpenSession,
    OpenSessionResult,
    PermissionResult,
    ReadTextFile,
    RequestPermission,
    WriteTextFile,
)
from agyproxy.acp.settings_adapter import settings_shown_to
from agyproxy.acp.turns import Turn
from agyproxy.acp.updates import ToolCall, ToolUpdate
from agyproxy.acp.view import Session
from agyproxy.antigravity.identity import is_antigravity, is_kernel, kernel_version
from agyproxy.antigravity.tool_approvals import ImpliedApprovals
from agyproxy.antigravity.tool_asking import KeepAsking, runs_unasked
from agyproxy.antigravity.tool_filter import SavedFilters, ToolFilter
from agyproxy.antigravity.tool_identity import (
    BUILT_IN,
    Tool,
    acts_as,
    candidates,
    mcp_tools,
    starts_unchecked_subagent,
)
from agyproxy.antigravity.tool_rules import Rule, guards_of, is_guarded
from agyproxy.bus import Forward, on

__all__ = [
    "BUILT_IN",
    "SeenCall",
    "Tool",
    "ToolGuard",
    "guards_of",
    "is_guarded",
    "mcp_tools",
    "runs_unasked",
]

_MAX_CALLS_REMEMBERED = 2000
_SECONDS_TO_STOP = 30


@attrs.define(eq=False, repr=False)
class SeenCall:
    """A tool call that a guard has seen."""

    tool: Tool
    #: The turn that announced it.
    turn: Turn | None
    #: Whether its updates have named different tools.
    contradictory: bool = False


class _SeenCalls(dict[str, SeenCall]):
    """A session's latest calls, by id."""


class ToolGuard(Rule):
    """Denies the permission requests, file access and terminals of the tools that `forbids` names.

    While it `watches` a session, the agent is kept asking, in any mode and after "Allow Always".
    If a forbidden tool starts all the same, the turn is cancelled. To have the kernel leave those
    tools out as well, open sessions with `open_narrowed`.
    """

    place: ClassVar[int] = Place.SESSION
    guard = True
    needs: ClassVar[Sequence[type[Middleware]]] = (KeepAsking, ImpliedApprovals)

    def forbids(self, session: Session, tool: Tool) -> bool:
        """Asked only about a session that is watched."""
        raise NotImplementedError

    @functools.cached_property
    def filters(self) -> SavedFilters:
        return SavedFilters(self.view)

    def without(self, *tools: str) -> ToolFilter:
        """The filter that turns these built-in tools off, by the names that this kernel knows."""
        names = {*tools, *(["create_file"] if "edit_file" in tools else [])}
        if kernel_version(self.view.agent) < (1, 4):
            names.discard("run_workflow")
        elif "start_subagent" in names:
            names.add("invoke_subagent")
        return ToolFilter(disabled=frozenset(names))

    async def open_narrowed(
        self,
        request: OpenSession,
        forward: Forward[OpenSession, OpenSessionResult],
        ours: ToolFilter,
    ) -> OpenSessionResult:
        """`SavedFilters.open` for the kernel. Other agents have no filter."""
        if is_kernel(self.view.agent):
            return await self.filters.open(request, forward, ours)
        return await forward(request)

    def require_filter(self, session: Session) -> None:
        """Refuse to go on in a session whose tools the kernel can't be told to leave out."""
        if is_kernel(self.view.agent) and not self.filters.replaceable(session):
            raise self.refusal(
                "can't be enforced here: this session's saved tool filter can't be read, and "
                "replacing it might allow more than it does. Start a new session"
            )

    def call(self, session: Session, tool_call_id: str) -> SeenCall | None:
        calls = session.state(_SeenCalls)
        if tool_call_id not in calls and (begun := session.tool_calls.get(tool_call_id)):
            return SeenCall(Tool.of(begun), session.turn)
        return calls.get(tool_call_id)

    def stop(self, session: Session, tool: Tool) -> None:
        """Cancel the running turn if this tool, which has started, is forbidden."""
        turn = session.turn
        if turn and not turn.cancelled and self.objects_to(session, tool):
            text = (
                f"{self.rule} cancelled the turn: {tool} had started, and may have had an effect."
            )
            self.tell(session.id, text, "error")
            self.cancel(turn)

    def stop_running_tools(self, session: Session) -> None:
        """Apply a rule that has just begun to the tools that are at work already."""
        for call in list(session.tool_calls.values()) if self.watches(session) else ():
            if call.status == "in_progress":
                self.stop(session, Tool.of(call))

    async def begin(self, session: Session) -> None:
        """Call this when `watches` has become true. Once it returns, the rule holds."""
        if not self.watches(session):
            return
        asking = next(each for each in self._supervisor.chain if isinstance(each, KeepAsking))
        await asking.make_ask(session)
        self.stop_running_tools(session)
        if (turn := session.turn) and not turn.cancelled and asking.may_act_unasked(session):
            self.tell(session.id, f"{self.rule} stopped the turn: it could use tools unasked.")
            self.cancel(turn)
        if turn and turn.cancelled:
            with trio.move_on_after(_SECONDS_TO_STOP):
                await session.settled()

    def objects_to(self, session: Session, tool: Tool) -> bool:
        """Whether `forbids` names anything that this may be, here or in a parent session."""
        for watched in self._watched(session):
            for each in candidates(self.view, watched, tool):
                if self.forbids(watched, acts_as(watched, each)):
                    return True
        return False

    def _watched(self, session: Session) -> list[Session]:
        related = [session]
        if session.opened_by is None:
            # The agent has made this session itself, for one of those that are at work.
            known = [each for each in self.view.sessions.values() if each.opened_by]
            related += [each for each in known if each.busy] or known
        return [each for each in related if self.watches(each)]

    def mode_of(self, session: Session) -> str | None:
        """The session's mode, counting one that middleware nearer to the agent has added."""
        return settings_shown_to(self, session).mode

    @on
    def watch_tool(self, update: ToolUpdate) -> None:
        session = self.session(update)
        # What comes while the agent owes no answer is a replay.
        if not (session.attempt and self.watches(session)):
            return
        calls, tool = session.state(_SeenCalls), Tool.of(update)
        call = self.call(session, update.tool_call_id)
        if call is None or (isinstance(update, ToolCall) and call.turn is not session.turn):
            if tool == Tool() and not isinstance(update, ToolCall):
                return
            call = SeenCall(tool, session.turn)
        call.contradictory |= call.tool.contradicts(tool)
        call.tool |= tool
        calls[update.tool_call_id] = call
        if len(calls) > _MAX_CALLS_REMEMBERED:
            del calls[next(iter(calls))]
        if update.status not in (None, "pending", "failed"):
            self.stop(session, call.tool)

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        if self._denies(request):
            return request.denial()
        result = await forward(request)
        # The rule may have begun while the dialog was open.
        return request.denial() if request.allowed_by(result) and self._denies(request) else result

    def _denies(self, request: RequestPermission) -> bool:
        session = self.session(request)
        if not self._watched(session):
            return False
        asked, call = Tool.of(request.tool_call), self.call(session, request.tool_call.tool_call_id)
        for tool in (call.tool | asked, asked | call.tool) if call else (asked,):
            if self.objects_to(session, tool):
                self.tell(session.id, f"{self.rule} denied {tool}.", "warning")
                return True
        if asked.built_in == "start_subagent" and is_antigravity(self.view.agent):
            # No subagent asks before it reads.
            reading = Tool("read", "view_file")
            if starts_unchecked_subagent(request.tool_call) or self.objects_to(session, reading):
                text = f"{self.rule} denied a subagent that would use tools without asking."
                self.tell(session.id, text, "warning")
                return True
        return False

    @on
    async def use_editor(
        self, request: ReadTextFile | WriteTextFile | CreateTerminal, forward: Forward[Any, Any]
    ) -> Any:
        if isinstance(request, CreateTerminal):
            tool = Tool("execute", command=" ".join([request.command, *request.args]))
        else:
            tool = Tool(
                "edit" if isinstance(request, WriteTextFile) else "read", paths=(request.path,)
            )
        session = self.session(request)
        if self.objects_to(session, tool):
            self.tell(session.id, f"{self.rule} denied {request.method}.", "warning")
            raise self.refusal(f"does not allow {request.method}")
        return await forward(request)

    def deleted(self, session_id: str) -> None:
        self.filters.forget(session_id)
