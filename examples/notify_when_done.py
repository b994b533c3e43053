"""Work in the background: a desktop notification when a long turn ends."""

import subprocess
import sys
from collections.abc import Sequence

import attrs
import trio

from agyproxy import Forward, Middleware, Prompt, PromptResult, on, option

MACOS = ("osascript", "-e", "on run {m}", "-e", "display notification m", "-e", "end run")
NOTIFY = MACOS if sys.platform == "darwin" else ("notify-send", "agyproxy")


class NotifyWhenDone(Middleware):
    """Run a command when a long turn ends."""

    @attrs.frozen
    class Options:
        seconds: float = option(30, "Shorter turns end quietly")
        command: Sequence[str] = option(NOTIFY, "It gets the message as its last argument")

    options: Options

    def applies(self) -> bool:
        return super().applies() and not self.view.replaying

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        began, outcome = trio.current_time(), "failed"
        try:
            result = await forward(request)
            outcome = "finished"
            return result
        finally:
            seconds = trio.current_time() - began
            if seconds >= self.options.seconds and not self.turn.cancelled:
                # In a task of its own, so that the answer doesn't wait for it.
                self.start_soon(self.notify, f"The agent {outcome} after {seconds:.0f} s.")

    async def notify(self, message: str) -> None:
        await trio.run_process([*self.options.command, message], stdout=subprocess.DEVNULL)
