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
    slash_command,
)
from agyproxy.antigravity import gemini_home, is_antigravity, is_kernel
from antigravity_fix_skills import built_in

if TYPE_CHECKING:
    from antigravity_fix_skills.search import Search, Skill

_MAX_PROBLEMS_TOLD = 10
_NOTE = (
    "The user has invoked the skill /{name}. Follow its instructions, below; the rest of their "
    "message is its input. Its relative paths start at {folder}\n\n{body}"
)


@attrs.define(eq=False, repr=False)
class _Found:
    search: "Search | None" = None


class Skills(SlashCommands):
    """Offer SKILL.md skills as slash commands that work, and add /review and /init."""

    place = Place.SESSION + 1

    def __init__(self) -> None:
        self._reported: set[tuple[Path, str]] = set()

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @slash_command("Review the uncommitted changes", hint="what to review", gives_way=True)
    async def review(self, request: Prompt, argument: str) -> Prompt:
        return await self._unless_skill(request, built_in.REVIEW)

    @slash_command("Write an AGENTS.md for this project", gives_way=True)
    async def init(self, request: Prompt, argument: str) -> Prompt:
        return await self._unless_skill(request, built_in.INIT)

    async def _unless_skill(self, request: Prompt, note: str) -> Prompt:
        # The skill may have been written since the commands were listed.
        _, skill = await self._look_up(request)
        return request if skill else _led_by(note, request)

    async def _look_up(self, request: Prompt) -> "tuple[Search, Skill | None]":
        await self.refresh_commands(session := self.session(request))
        search = session.state(_Found).search
        assert search
        skill = search.skills.get(request.command or "")
        return search, skill if skill and skill.text.user_invocable else None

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
        search, skill = await self._look_up(request)
        if skill is None:
            return await forward(request)
        if other := search.overruled.get(name):
            self.tell(session.id, f"Using your own /{name}.\nThe workspace has another: {other}")

        agent, workspaces = self.view.agent, _workspaces(session)
        if not agent.supports("sessionCapabilities", "additionalDirectories"):
            workspaces = workspaces[:1]
        kernels_own = search.kernel_files(name, workspaces) if is_kernel(agent) else set()
        if kernels_own == {skill.file} and request.text.startswith(f"/{skill.file.parent.name}"):
            return await forward(request)
        note = _NOTE.format(name=name, folder=skill.file.parent, body=skill.text.body)
        if is_kernel(agent) and not kernels_own:
            return await forward(request.appending(note))
        return await forward(_led_by(note, request))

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


def _led_by(note: str, request: Prompt) -> Prompt:
    """With the command in front, the agent might run its own skill of that name instead."""
    return attrs.evolve(request, prompt=[ContentBlock.of(as_note(note)), *request.prompt])


def _workspaces(session: Session) -> list[Path]:
    opened = session.opened_by
    folders = [opened.cwd, *opened.additional_directories] if opened else []
    return [Path(os.path.normpath(folder)) for folder in folders if os.path.isabs(folder)]
