"""The answer to `/tools`."""

from collections.abc import Sequence

import attrs

from agyproxy import Prompt, Session, SlashCommands, dig, slash_command
from agyproxy.antigravity import is_antigravity, is_engine, is_kernel, kernel_version
from agyproxy.antigravity.tool_filter import NO_FILTER, SavedFilters, ToolFilter
from agyproxy.antigravity.tool_guard import Tool, ToolGuard, guards_of, mcp_tools
from antigravity_fix_tool_policy import caps

_USUAL = (
    *("view_file", "edit_file", "run_command", "search_web", "read_url_content"),
    *("start_subagent", "run_workflow", "generate_image", "schedule", "ask_question"),
)
_SEARCHES = ("list_directory", "find_file", "search_directory")


@attrs.define(eq=False, repr=False)
class Given:
    """The MCP servers that a session was opened with, and the cap that may have left some out."""

    servers: Sequence[str] = ()
    cap: caps.Cap = None


class ToolListing(SlashCommands):
    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @slash_command("List the model's tools, and why any is left out")
    async def tools(self, request: Prompt, argument: str) -> str:
        return _describe(self, self.session(request))


def _tools_of_model(session: Session) -> set[str]:
    """The engine channel lists them with each model."""
    option = session.settings.option("model")
    for choice in (option and option.options) or ():
        if choice.get("value") == session.settings.model:
            return set(dig(choice, "_meta", "tools") or ())
    return set()


def _describe(position: SlashCommands, session: Session) -> str:
    view, opened = position.view, session.opened_by
    servers, cap = session.state(Given).servers, session.state(Given).cap
    guards = [each for each in guards_of(position, session) if isinstance(each, ToolGuard)]
    offered: list[str] = []
    left_out: dict[str, list[str]] = {}

    def sort(label: str, tool: Tool, otherwise: str | None = None) -> None:
        rules = [f"{each.rule} forbids it" for each in guards if each.objects_to(session, tool)]
        reason = "; ".join(rules) or otherwise
        (left_out.setdefault(reason, []) if reason else offered).append(f"`{label}`")

    own = ours = NO_FILTER
    if is_kernel(view.agent):
        own = SavedFilters(view).own(session) or NO_FILTER
        ours = (opened and ToolFilter.requested(opened)) or NO_FILTER
    usual: Sequence[str] = _USUAL
    has = None
    if is_engine(view.agent):
        own = (opened and ToolFilter.requested(opened)) or NO_FILTER
        has = _tools_of_model(session)
        usual = (*_USUAL, *(name for name in _SEARCHES if name in has))
    for name in usual:
        reason = None
        if name == "run_workflow" and not (
            is_kernel(view.agent) and kernel_version(view.agent) >= (1, 4)
        ):
            continue
        names = {name, "invoke_subagent"} if name == "start_subagent" else {name}
        if names & own.disabled or not any(map(own.passes, names)):
            reason = "The session's own tool filter turns it off"
        elif name == "run_workflow" and not ours.passes(name):
            reason = "It makes the kernel write into the workspace (`tool-policy.workflows`)"
        elif name == "ask_question" and not ours.passes(name):
            reason = "The tool policy turns it off"
        elif has is not None and not names & has:
            reason = "The engine channel doesn't give it to this model"
        sort(name, Tool(name=name), reason)

    listed = mcp_tools(view, session)
    given = [str(server.get("name")) for server in opened.mcp_servers] if opened else []
    for server in dict.fromkeys([*servers, *given, *listed]):
        capped = [name.partition("/")[2] for name in cap or () if caps.server_of(name) == server]
        for name in listed.get(server) or capped or ["*"]:
            sort(f"{server}/{name}", Tool("other", name, server))

    lines = [f"**Offered:** {', '.join(offered) or 'none'}"]
    if left_out:
        reasons = (f"- {', '.join(names)}: {reason}." for reason, names in left_out.items())
        lines.append("\n".join(["**Left out:**", *reasons]))
    if any("/*`" in line for line in lines):
        lines.append("`server/*` stands for the tools of a server that the agent has not listed.")
    if guards:
        lines.append(f"Each call is checked by: {', '.join(each.rule for each in guards)}.")
    return "\n\n".join(lines)
