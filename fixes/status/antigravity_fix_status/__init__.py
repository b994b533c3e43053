"""Google's programs have no `/status`, so it would reach the model."""

import attrs

from agyproxy import (
    Place,
    Prompt,
    SlashCommands,
    UsageUpdate,
    __version__,
    dig,
    on,
    slash_command,
)
from agyproxy.antigravity import is_antigravity, is_cli, is_engine, is_kernel, is_stream_json

_CHANNELS = {"kernel": is_kernel, "cli": is_cli, "stream-json": is_stream_json, "engine": is_engine}


@attrs.define(eq=False, repr=False)
class _Context:
    latest: UsageUpdate | None = None

    def describe(self) -> str:
        if not (usage := self.latest) or not usage.size:
            return "not reported yet"
        about = "about " if dig(usage.meta, "agyproxy", "estimated") else ""
        return f"{about}{usage.used:,} of {usage.size:,} tokens ({usage.used / usage.size:.0%})"


class Status(SlashCommands):
    """Answer /status with the channel, versions, model, mode, context and active fixes."""

    # From here, settings and usage look as they do to the editor.
    place = Place.EDITOR + 1
    chunks_kept_apart = ()

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @on
    def note_usage(self, update: UsageUpdate) -> None:
        self.session(update).state(_Context).latest = update

    @slash_command("Show the model, mode, context, versions and active fixes", gives_way=True)
    async def status(self, request: Prompt, argument: str) -> str:
        session, agent = self.session(request), self.view.agent
        settings = self.settings_shown(session)
        channel = next(name for name, is_it in _CHANNELS.items() if is_it(agent))
        level = settings.value("thought_level")
        active = self.active_middleware
        # What another one needs is a part of that one, and no fix that a user could name.
        parts = {stage for each in active for stage in each.needs}
        fixes = sorted(each.name for each in active if type(each) not in parts)
        rows = {
            "Model": f"{settings.model or 'unknown'}{f', thinking {level}' if level else ''}",
            "Mode": settings.mode or "unknown",
            "Context": session.state(_Context).describe(),
            "Channel": f"{channel}, on another machine" if self.view.launch.remote else channel,
            "Versions": f"agyproxy {__version__}, {agent.name} {agent.version}",
            "Active fixes": ", ".join(fixes),
            "Session": f"`{session.id}`",
        }
        return "\n".join(f"- **{label}:** {value}" for label, value in rows.items())
