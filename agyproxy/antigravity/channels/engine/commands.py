"""The commands that one engine is running, and their processes.

The engine has no request that stops one command, and names no process. But each command is a child
of it, and they start in the order in which they were approved.
"""

import contextlib
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy.antigravity.channels.engine.calls import Call
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.antigravity.conversation.steps import Step

if TYPE_CHECKING:
    import psutil

_SECONDS_TO_END = 0.7


@attrs.define(eq=False)
class Command:
    number: int
    call: Call
    process: "psutil.Process | None" = None
    #: Whether the model has stopped waiting for it.
    background: bool = False
    output: str = ""

    def __str__(self) -> str:
        return " ".join(self.call.title.split())[:200]


class Commands:
    def __init__(self, engine_pid: int | None, conversation: Conversation) -> None:
        self._engine_pid, self._conversation = engine_pid, conversation
        self._commands: list[Command] = []
        self._numbers = itertools.count(1)
        #: The engine's children that are accounted for. The first are its MCP servers.
        self._known: set[psutil.Process] | None = None
        self._shell: psutil.Process | None = None

    @property
    def running(self) -> list[Command]:
        self._commands = [each for each in self._commands if not each.call.finished]
        return self._commands

    @property
    def background(self) -> list[Command]:
        return [each for each in self.running if each.background]

    def add(self, call: Call) -> Command:
        """Call this before the engine is told that it may start the command."""
        self._find_processes()
        self._commands.append(command := Command(next(self._numbers), call))
        return command

    async def follow(self, command: Command) -> None:
        """Show its output as it grows. Only the database has that before the command ends."""
        pause = 0.1
        while True:
            await trio.sleep(pause)
            if command.call.finished:
                return
            if not command.process:
                self._find_processes()
            if step := await self.stored(command.call):
                command.background |= bool(step.task_id)
                if step.output != command.output:
                    command.output = step.output
                    command.call.progress(step.output)
            pause = min(pause * 1.3, 2 if command.background else 0.4)

    async def stored(self, call: Call) -> Step | None:
        with contextlib.suppress(UnreadableError):
            if call.row is not None:
                steps = await self._conversation.steps(after=call.row - 1, limit=1)
                return next((step for step in steps if step.idx == call.row), None)
        return None

    async def stop(self, commands: Iterable[Command]) -> None:
        """The engine may never report that they ended, so their calls are ended here."""
        import psutil

        self._find_processes()
        processes = []
        for command in list(commands):
            command.call.exit(command.output, None)
            with contextlib.suppress(psutil.Error):
                if command.process:
                    processes += [command.process, *command.process.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        with trio.move_on_after(_SECONDS_TO_END, shield=True):
            while any(process.is_running() for process in processes):  # noqa: ASYNC110
                await trio.sleep(0.02)
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _find_processes(self) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._engine_pid).children() if self._engine_pid else []
            new = [] if self._known is None else [p for p in children if p not in self._known]
            new.sort(key=lambda process: (process.create_time(), process.pid))
            self._known = set(children)
            # A shell that outlives its command is used again by later ones that ask for it.
            for command in [each for each in self._commands if not each.process]:
                lasting = command.call.arguments.get("RunPersistent")
                if lasting and command.call.arguments.get("RequestedTerminalID") and self._shell:
                    command.process = self._shell
                elif new and (lasting or not command.call.finished):
                    command.process = new.pop(0)
                    self._shell = command.process if lasting else self._shell
