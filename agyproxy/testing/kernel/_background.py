"""Work that goes on beside the model, and holds the turn open until it ends."""

from collections.abc import Awaitable, Callable
from typing import Self

import attrs
import trio

from ._steps import Ending, Kind, Source, Status
from ._tools import Tools


class Background(Tools):
    _nursery: trio.Nursery
    _jobs: list[trio.Event]

    async def play(self, model: Callable[[Self], Awaitable[object]]) -> None:
        """Run a model to the end of its background work. The kernel calls this."""
        self._jobs = []
        self._log("trajectoryStateUpdate", {"state": "STATE_RUNNING"})
        async with trio.open_nursery() as self._nursery:
            await model(self)
            if not (self._jobs or self._run.usage):
                self._open_reply()  # A model that says nothing was still called.
            await self.wait()

    async def wait(self) -> None:
        """Fall silent until every background command, timer and subagent has finished."""
        self._pause()
        if any(not job.is_set() for job in self._jobs):
            if not self._parent:  # The engine's run ends here, and another begins afterwards.
                self._session.conversation.run_ended(Ending.NORMAL)
            self._log("trajectoryStateUpdate", {"state": "STATE_WAITING_FOR_TASKS"})
            for job in self._jobs:
                await job.wait()
            self._log("trajectoryStateUpdate", {"state": "STATE_RUNNING"})

    async def background(
        self, command: str, *, seconds: float, output: str = "", exit_code: int = 0
    ) -> bool:
        """Start a command that stays in progress for `seconds`, and return at once."""
        call = await self._launch(command, wait_ms=100)
        if call:
            task = f"{self._trajectory}/task-{call.step['idx']}"
            call.step["task"] = {"id": task, "command": command}
            self._save(call.step)
            self._spawn(task, lambda: self._complete(call, output, exit_code, seconds), output)
        return call is not None

    async def timer(self, seconds: float, prompt: str = "Check the task") -> bool:
        """Set a timer. It sends no frame, and shows only in the database and on replay."""
        await trio.lowlevel.checkpoint()
        if not self.can("schedule"):
            return False
        call = self._call(Kind.GENERIC, "schedule", {"DurationSeconds": seconds, "Prompt": prompt})
        self._report_usage()
        task = f"{self._trajectory}/task-{call.step['idx']}"
        call.step["task"] = {"id": task}
        self._save(call.step)

        async def ring() -> None:
            await trio.sleep(seconds)
            self._finish(call.step, Status.DONE)

        self._spawn(task, ring, prompt)
        return True

    async def subagent(
        self, role: str, model: Callable[[Self], Awaitable[object]], *, prompt: str = "Do your part"
    ) -> bool:
        """Start `model` as a subagent. Its call completes at once, and its tools come unlinked."""
        if not self.can("start_subagent"):
            return False
        name = self._session.profile.subagent_tool
        spec = {"Model": "inherit", "Prompt": prompt, "Role": role, "TypeName": "self"}
        child = type(self)(self._run, attrs.evolve(self.prompt, text=prompt), self._trajectory)
        row = {
            "spec": {"type": "self", "role": role, "prompt": prompt},
            "conversation": {"text": child._trajectory},
        }
        arguments = {"Subagents": [spec]}
        call = self._call(Kind.SUBAGENT, name, arguments, subagent=row)
        asked = {"title": f"Run {name}?", "kind": "other", "rawInput": arguments}
        if not await self._permit(call, asked, always={"tool": name}):
            return False
        running = {"title": f"Running {name}", "kind": "other", "rawInput": {}}
        self._start(call, running, {"invokeSubagent": {}})
        self._close(call, {"rawOutput": "Tool execution"})

        async def work() -> None:
            await child.play(model)
            child._log("trajectoryStateUpdate", {"state": "STATE_FULLY_IDLE", "depth": 1})

        idle = f"Subagent {child._trajectory} has gone idle."
        self._spawn("system", work, f"{idle} This was the subagent's most recent response: Done.")
        return True

    def _spawn(self, sender: str, work: Callable[[], Awaitable[None]], report: str) -> None:
        done = trio.Event()
        self._jobs.append(done)

        async def job() -> None:
            await work()
            if not self._parent:
                message = {"text": report, "message": {"sender": sender, "content": report}}
                self._session.record(Kind.SYSTEM_MESSAGE, Source.SYSTEM, system=message)
            done.set()

        self._nursery.start_soon(job)
