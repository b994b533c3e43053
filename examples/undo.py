"""A git snapshot before and after each turn, and `/undo` to take the turn's changes back.

Snapshots are trees that no ref points to, made with a copy of the index. So your index, stash and
branch stay as they are, and git discards old snapshots by itself.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import trio

from agyproxy import Forward, Prompt, PromptResult, SlashCommands, UserError, on, slash_command


class Repository(NamedTuple):
    root: str

    @classmethod
    def around(cls, cwd: str) -> "Repository | None":
        folder = Path(cwd).resolve()
        roots = (each for each in (folder, *folder.parents) if (each / ".git").exists())
        return next((cls(str(each)) for each in roots), None)

    async def git(self, *arguments: str, stdin: bytes = b"", **env: str) -> str:
        try:
            done = await trio.run_process(
                ["git", "-C", self.root, *arguments],
                stdin=stdin,
                capture_stdout=True,
                capture_stderr=True,
                env=os.environ | env,
            )
        except subprocess.CalledProcessError as error:
            raise UserError(f"git failed: {error.stderr.decode(errors='replace')}") from None
        except OSError as error:
            raise UserError(f"git can't be run: {error.strerror}") from None
        return os.fsdecode(done.stdout).removesuffix("\n")

    async def snapshot(self, since: str | None = None) -> str:
        """The files as a tree. Those in the tree `since` count even if they are now ignored."""
        index = trio.Path(self.root, await self.git("rev-parse", "--git-path", "index"))
        with tempfile.TemporaryDirectory() as folder:
            copy = os.path.join(folder, "index")
            if await index.exists():
                await trio.to_thread.run_sync(shutil.copy2, index, copy)
            if since:
                await self.git("read-tree", "--reset", since, GIT_INDEX_FILE=copy)
            await self.git("add", "--all", GIT_INDEX_FILE=copy)
            return await self.git("write-tree", GIT_INDEX_FILE=copy)

    async def names(self, command: str, *arguments: str) -> set[str]:
        return set((await self.git(command, "-z", *arguments)).split("\0")) - {""}

    async def changed(self, old: str, new: str) -> set[str]:
        return await self.names("diff-tree", "-r", "--name-only", "--ignore-submodules", old, new)


class Change(NamedTuple):
    repository: Repository
    before: str
    after: str
    #: What `before` lacks though it was there. A change to .gitignore would make it look new.
    ignored: set[str]


class Changes(list[Change]):
    """A session's turns that changed files, oldest first."""


class Undo(SlashCommands):
    """Take back what a turn did to the files of a git repository."""

    def applies(self) -> bool:
        return super().applies() and not self.view.replaying

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        if not (repository := session.cwd and Repository.around(session.cwd)):
            return await forward(request)
        try:
            ignored = await repository.names("ls-files", "-oi", "--exclude-standard", "--directory")
            before = await repository.snapshot()
        except UserError as error:
            self.tell(session.id, f"This turn can't be undone. {error}", "warning")
            return await forward(request)
        try:
            return await forward(request)
        finally:
            try:
                if (after := await repository.snapshot(before)) != before:
                    session.state(Changes).append(Change(repository, before, after, ignored))
            except UserError as error:
                self.tell(session.id, f"This turn can't be undone. {error}", "warning")

    @slash_command("Take back the last turn's changes to files")
    async def undo(self, request: Prompt, argument: str) -> str:
        session = self.session(request)
        if session.turn:
            raise UserError("A turn is running. Stop it first.")
        if not (changes := session.state(Changes)):
            return "There is nothing to undo."
        repository, before, after, ignored = changes[-1]
        now = await repository.snapshot(after)
        changed = await repository.changed(before, after)
        kept = changed & await repository.changed(after, now)
        folders = tuple(name for name in ignored if name.endswith("/"))
        kept |= {name for name in changed if name in ignored or name.startswith(folders)}
        skip = [f":(exclude,literal){name}" for name in kept]
        diff = ("diff-tree", "-p", "--binary", "--ignore-submodules", after, before, "--", *skip)
        reply = "No file was changed."
        if patch := await repository.git(*diff):
            # This changes every file or none, and never the index.
            await repository.git("apply", "--whitespace=nowarn", stdin=os.fsencode(patch + "\n"))
            # An edit of yours during the turn looks like the agent's, so there is a way back.
            reply = f"Undone. `git restore --source={now} FILE` brings a file back."
        changes.pop()
        names = ", ".join(f"`{name}`" for name in sorted(kept))
        return f"{reply}\n\nKept {names}: edited since, or ignored before." if kept else reply
