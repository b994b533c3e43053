"""What a session in plan mode may do."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs
import trio

from agyproxy import CurrentModeUpdate, Forward, Place, Prompt, PromptResult, Session, on, option
from agyproxy.antigravity import gemini_home, is_cli, is_engine
from agyproxy.antigravity.tool_guard import Tool, ToolGuard

PLAN = "plan"
_READING = {"view_file", "list_directory", "search_directory", "find_file", "search_web"}
_READING |= {"read_url_content", "ask_question", "schedule", "finish"}
#: The engine channel holds a subagent to the session's mode, and types into no command.
_HARMLESS_ON_ENGINE = {"invoke_subagent", "manage_subagents", "send_message", "manage_task"}
_NOTE = (
    "Plan mode is on for this message. You can read, search and ask, but not write files or run "
    "commands. Answer in the chat. If changes are needed, give your plan as a numbered list, "
    "which the user can then approve."
)


@attrs.define(eq=False, repr=False)
class SessionModes:
    #: The agent's own modes, with any that middleware nearer to it has added.
    offered: Sequence[str] = ()
    planning: bool = False
    #: Whether this window has chosen, or been told of, the plan mode that is on record.
    knows_of_record: bool = False
    #: For a mode, the id by which the editor last chose it.
    spelled: dict[str, str] = attrs.Factory(dict)
    changing: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)

    @property
    def adds_plan(self) -> bool:
        """Whether plan mode is ours, on top of the agent's `default`."""
        return PLAN not in self.offered and "default" in self.offered


class PlanGuard(ToolGuard):
    place = Place.SESSION + 1
    holds_on_stream_json = True
    rule = "Plan mode"

    @attrs.frozen
    class Options:
        plan_mcp_tools: Sequence[str] = option(
            (), "MCP tools that only read, and so may be used in plan mode, as server/tool"
        )

    options: Options

    async def start(self) -> None:
        # Until a session is in plan mode, there is no reason to refuse what can't be read.
        self.enforcing = False

    def set_planning(self, modes: SessionModes, planning: bool) -> None:
        modes.planning = planning
        self.enforcing |= planning

    def watches(self, session: Session) -> bool:
        return session.state(SessionModes).planning

    def forbids(self, session: Session, tool: Tool) -> bool:
        if tool.built_in == "edit_file":
            return not (tool.paths and all(self._is_artifact(session, p) for p in tool.paths))
        if not tool.server and tool.name in _HARMLESS_ON_ENGINE and is_engine(self.view.agent):
            return False
        if tool.built_in:
            return tool.built_in not in _READING
        harmless = not tool.server and tool.kind in ("think", "switch_mode")
        return not (harmless or tool.is_among(self.options.plan_mcp_tools))

    def _is_artifact(self, session: Session, path: str) -> bool:
        """An agent with a plan mode of its own keeps the plan in its folder for the session."""
        return not session.state(SessionModes).adds_plan and any(
            Path(os.path.realpath(path)).is_relative_to(
                os.path.realpath(Path(home, app, "brain", session.id))
            )
            for home in (gemini_home(self.view.launch.env), os.path.expanduser("~/.gemini"))
            for app in ("antigravity-cli", "antigravity-acp")
        )

    @on
    def mode_changed(self, update: CurrentModeUpdate) -> None:
        if not (modes := self.session(update).state(SessionModes)).adds_plan:
            self.set_planning(modes, update.current_mode_id == PLAN)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        modes = session.state(SessionModes)
        if modes.changing.locked():
            async with modes.changing:
                pass
        if modes.planning and modes.adds_plan:
            self.require_filter(session)
        # Only `agy acp` has a plan mode in which the model may write its plan to a file.
        if modes.planning and not (request.command or is_cli(self.view.agent)):
            request = request.appending(_NOTE)
        return await forward(request)
