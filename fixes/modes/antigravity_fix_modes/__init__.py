"""The kernel refuses the mode ids that editors use, and has no mode that only reads."""

import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

import attrs

from agyproxy import (
    INVALID_PARAMS,
    ConfigOptionUpdate,
    CurrentModeUpdate,
    Done,
    Forward,
    OpenSession,
    OpenSessionResult,
    Prompt,
    PromptResult,
    RpcError,
    Session,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    on,
    option,
)
from agyproxy.antigravity import gemini_home, is_antigravity
from agyproxy.antigravity.tool_filter import NO_FILTER
from agyproxy.antigravity.tool_guard import Tool, ToolGuard
from agyproxy.records import SessionRecords
from antigravity_fix_modes import spellings
from antigravity_fix_modes.state import PLAN, SessionModes

_Result = TypeVar("_Result")

_ACTING = ("run_command", "edit_file", "start_subagent", "run_workflow", "generate_image")
_READING = {"view_file", "list_directory", "search_directory", "find_file", "search_web"}
_READING |= {"read_url_content", "ask_question", "schedule", "finish"}
_NOTE = (
    "Plan mode is on for this message. You can read, search and ask, but not write files or run "
    "commands. Answer in the chat, with a plan if changes are needed."
)
_RECORDS = SessionRecords("modes")


class ModesFix(ToolGuard):
    """Accept every spelling of a mode, and add a plan mode in which nothing is written or run."""

    name = "modes"
    before = ("tool-policy", "skills", "system-prompt", "mcp", "history")
    rule = "Plan mode"

    @attrs.frozen
    class Options:
        plan_mcp_tools: Sequence[str] = option(
            (), "MCP tools that only read, and so may be used in plan mode, as server/tool"
        )

    options: Options

    async def start(self) -> None:
        # Until a session is in plan mode there is nothing to guard, and no reason to refuse
        # a message that can't be read.
        self.guard = False

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    def watches(self, session: Session) -> bool:
        return session.state(SessionModes).planning

    def forbids(self, session: Session, tool: Tool) -> bool:
        if tool.built_in == "edit_file":
            return not (tool.paths and all(self._is_artifact(session, p) for p in tool.paths))
        if tool.built_in:
            return tool.built_in not in _READING
        harmless = not tool.server and tool.kind in ("think", "switch_mode")
        return not (harmless or tool.is_among(self.options.plan_mcp_tools))

    def _is_artifact(self, session: Session, path: str) -> bool:
        """An agent with a plan mode of its own keeps the plan in its folder for the session."""
        if session.state(SessionModes).adds_plan:
            return False
        for home in (gemini_home(self.view.launch.env), os.path.expanduser("~/.gemini")):
            for app in ("antigravity-cli", "antigravity-acp"):
                folder = os.path.realpath(Path(home, app, "brain", session.id))
                if Path(os.path.realpath(path)).is_relative_to(folder):
                    return True
        return False

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        known = self.session(request.session_id or "").state(SessionModes)
        async with known.changing:
            if request.session_id and not known.offered:
                known.planning = _RECORDS.read(request.session_id).get("mode") == PLAN
            self.guard |= known.planning
            ours = self.without(*_ACTING) if known.planning and PLAN not in known.offered else None
            result = await self.open_narrowed(request, forward, ours or NO_FILTER)
            if not result.modes:
                return result
            session = self.session(request.opened_id(result))
            modes = session.state(SessionModes)
            modes.offered = [mode.id for mode in result.modes.available_modes]
            modes.planning = known.planning
            if modes.planning and modes.adds_plan and result.modes.current_mode_id != "default":
                await self.request(SetMode(session_id=session.id, mode_id="default"))
            if (shown := modes.show_modes(result.modes)) != result.modes:
                result = attrs.evolve(result, modes=shown)
            self.guard |= modes.planning
            return modes.show_options(result)

    @on
    async def set_mode(self, request: SetMode, forward: Forward[SetMode, Done]) -> Done:
        def send(mode: str) -> Awaitable[Done]:
            same = mode == request.mode_id
            return forward(request if same else attrs.evolve(request, mode_id=mode))

        return await self._change(self.session(request), request.mode_id, send)

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[SetConfigOption, SetConfigOptionResult]
    ) -> SetConfigOptionResult:
        def send(mode: str) -> Awaitable[SetConfigOptionResult]:
            changed = attrs.evolve(request, config_id=option_id, value=mode)
            return forward(request if changed == request else changed)

        session = self.session(request)
        option_id = found.id if (found := session.option("mode")) else "mode"
        if request.config_id in (option_id, "mode", "session_mode"):
            result = await self._change(session, str(request.value), send)
            if request.config_id != option_id:
                # Under this name, nothing nearer to the editor took it for a change of mode.
                self.send(CurrentModeUpdate(session_id=session.id, current_mode_id=request.value))
        else:
            result = await forward(request)
        return session.state(SessionModes).show_options(result)

    async def _change(
        self, session: Session, wanted: str, send: Callable[[str], Awaitable[_Result]]
    ) -> _Result:
        modes = session.state(SessionModes)
        if not modes.offered:
            return await send(wanted)
        mode = spellings.find(wanted, modes.choices)
        if mode is None:
            message = f"Unknown mode {wanted!r}. Choose from: {', '.join(modes.choices)}."
            raise RpcError(message, code=INVALID_PARAMS)
        ours = modes.adds_plan
        if mode == PLAN and ours:
            self.require_filter(session)
        if ours and (modes.planning != (mode == PLAN) or modes.changing.locked()):
            # The filter changes only when the session is opened. Asking for that before any wait
            # holds back a prompt that was sent right behind this request.
            self.reopen(session)
        async with modes.changing:
            before = modes.planning
            # Plan mode begins before the agent has answered, and ends only after it has.
            modes.planning |= mode == PLAN
            self.guard |= modes.planning
            try:
                result = await send("default" if mode == PLAN and ours else mode)
            except BaseException:
                modes.planning = before
                raise
            modes.planning, modes.spelled[mode] = mode == PLAN, wanted
        if ours and modes.planning != before:
            _RECORDS.write(session.id, {"mode": PLAN} if modes.planning else {})
        for call in list(session.tool_calls.values()):
            if modes.planning and call.status == "in_progress":
                self.stop(session, Tool.of(call))
        return result

    @on
    def mode_changed(self, update: CurrentModeUpdate) -> CurrentModeUpdate:
        modes = self.session(update).state(SessionModes)
        shown = modes.agent_is_in(update.current_mode_id)
        self.guard |= modes.planning
        same = shown == update.current_mode_id
        return update if same else attrs.evolve(update, current_mode_id=shown)

    @on
    def options_changed(self, update: ConfigOptionUpdate) -> ConfigOptionUpdate:
        return self.session(update).state(SessionModes).show_options(update)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        modes = session.state(SessionModes)
        if modes.changing.locked():
            async with modes.changing:
                pass
        if modes.planning and modes.adds_plan:
            self.require_filter(session)
            if not request.command:
                request = request.appending(_NOTE)
        return await forward(request)

    def deleted(self, session_id: str) -> None:
        super().deleted(session_id)
        _RECORDS.write(session_id, {})
