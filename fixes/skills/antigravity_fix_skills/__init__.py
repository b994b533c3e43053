"""The kernel runs skills but doesn't advertise them, and misses folders that hold them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy import (
    AvailableCommand,
    ContentBlock,
    Forward,
    Place,
    Prompt,
    PromptResult,
    Session,
    SlashCommands,
    as_note,
    on,
)
from agyproxy.antigravity import gemini_home, is_antigravity, is_kernel

if TYPE_CHECKING:
    from antigravity_fix_skills.search import Search

_MAX_PROBLEMS_TOLD = 10
_NOTE = (
    "The user has invoked the skill /{name}. Follow its instructions, below; the rest of their "
    "message is its input. Its relative paths start at {folder}\n\n{body}"
)


@attrs.define(eq=False, repr=False)
class _Found:
    search: "Search | None" = None


class Skills(SlashCommands):
    """Advertise SKILL.md skills as slash commands, and make each of them work."""

    place = Place.SESSION + 1

    def __init__(self) -> None:
        self._reported: set[tuple[Path, str]] = set()

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    async def find_commands(self, session: Session) -> list[AvailableCommand]:
        search = await trio.to_thread.run_sync(self._search, session, abandon_on_cancel=True)
        session.state(_Found).search = search
        if new := [each for each in search.problems.items() if each not in self._reported]:
            self._reported.update(new)
            self._report(session, [f"{path}: {problem}." for path, problem in new])
        return [
            AvailableCommand(name=name, description=skill.text.description)
            for name, skill in search.skills.items()
            if skill.text.user_invocable
        ]

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session, name = self.session(request), request.command
        if name is None or any(command.name == name for command in session.commands):
            return await forward(request)
        await self.refresh_commands(session)
        search = session.state(_Found).search
        assert search
        skill = search.skills.get(name)
        if skill is None or not skill.text.user_invocable:
            return await forward(request)

        agent, workspaces = self.view.agent, _workspaces(session)
        if not agent.supports("sessionCapabilities", "additionalDirectories"):
            workspaces = workspaces[:1]
        kernels_own = search.kernel_files(name, workspaces) if is_kernel(agent) else set()
        if kernels_own == {skill.file} and request.text.startswith(f"/{skill.file.parent.name}"):
            return await forward(request)
        note = _NOTE.format(name=name, folder=skill.file.parent, body=skill.text.body)
        if is_kernel(agent) and not kernels_own:
            return await forward(request.appending(note))
        # With the command in front, the agent might run its own skill of that name instead.
        blocks = [ContentBlock.of(as_note(note)), *request.prompt]
        return await forward(attrs.evolve(request, prompt=blocks))

    def _search(self, session: Session) -> "Search":
        from antigravity_fix_skills.search import Search

        gemini = gemini_home(self.view.launch.env)
        return Search(_workspaces(session), Path(os.path.expanduser("~")), gemini)

    def _report(self, session: Session, problems: list[str]) -> None:
        for problem in problems:
            self.log.warning("Skipped %s", problem)
        lines = problems[:_MAX_PROBLEMS_TOLD]
        if rest := len(problems) - len(lines):
            lines.append(f"The log names {rest} more.")
        self.tell(session.id, "\n".join(["Some skills were skipped.", *lines]), "warning")


def _workspaces(session: Session) -> list[Path]:
    opened = session.opened_by
    folders = [opened.cwd, *opened.additional_directories] if opened else []
    return [Path(os.path.normpath(folder)) for folder in folders if os.path.isabs(folder)]
