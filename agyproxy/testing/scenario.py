"""A fix's scene in `agyproxy demo`."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import trio

from agyproxy.acp.middleware import Middleware
from agyproxy.testing.clock import run_on_mock_clock
from agyproxy.testing.kernel import Kernel
from agyproxy.testing.narration import transcript
from agyproxy.testing.scratch import scratch_home
from agyproxy.testing.simulation import KERNEL_LAUNCH, Agent, Simulation, simulate
from agyproxy.transports.launch import Launch


@attrs.frozen
class Scenario:
    """Register one under the fix's name in the entry-point group `agyproxy.demos`.

    Each run has a scratch folder. It is the user's home and the session's cwd, and holds
    `GEMINI_HOME` (`.gemini`) and `AGYPROXY_HOME` (`.agyproxy`).
    """

    #: The defect, in a line.
    title: str
    #: What the user does. The demo shows what the editor receives meanwhile, or else the lines
    #: that this returns.
    play: Callable[[Simulation], Awaitable[Sequence[str] | None]]
    #: Makes the agent, and any files that it needs, in the scratch folder.
    kernel: Callable[[Path], Agent] = lambda folder: Kernel()
    launch: Callable[[Path], Launch] = lambda folder: KERNEL_LAUNCH
    #: The fix's options.
    options: Mapping[str, Any] = attrs.Factory(dict)
    #: Whether the handshake is made and a session opened before `play`.
    start: bool = True
    #: Sockets and processes need the real clock. Otherwise time is simulated.
    real_time: bool = False

    def run(self, fix: type[Middleware] | None) -> list[str]:
        """What the editor gets with `fix`, or with None straight from the kernel."""
        with scratch_home("demo", hiding=("AGY", "PASEO_")) as folder:
            task = functools.partial(self._run, fix, folder)
            lines = trio.run(task) if self.real_time else run_on_mock_clock(task)
        return [line.replace(str(folder), "~") for line in lines]

    async def _run(self, fix: type[Middleware] | None, folder: Path) -> Sequence[str]:
        agent = self.kernel(folder)
        launch = self.launch(folder).with_env(HOME=str(folder), GEMINI_HOME=str(folder / ".gemini"))
        middleware = [fix.configured(**self.options)] if fix else []
        async with simulate(
            *middleware, agent=agent, start=self.start, cwd=folder, launch=launch, direct=not fix
        ) as editor:
            await editor.idle()
            skipped = len(editor.received)
            lines = await self.play(editor)
            await editor.idle()
            return transcript(editor.received[skipped:], editor.sent) if lines is None else lines
