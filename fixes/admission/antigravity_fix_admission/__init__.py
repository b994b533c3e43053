"""Many agents on one account start their turns all at once. Let them take turns."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Forward,
    Launch,
    Middleware,
    Place,
    Prompt,
    PromptResult,
    ToolCall,
    on,
    option,
    parse_bool,
)
from agyproxy.antigravity import KernelFix

if TYPE_CHECKING:
    from antigravity_fix_admission.seats import Seats

__all__ = ["Admission"]


def _whole(text: str, least: int = 1, most: float = math.inf) -> int:
    if not (text.isascii() and text.isdecimal() and least <= int(text) <= most):
        span = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
        raise ValueError(f"expected a whole number {span}, not {text!r}")
    return int(text)


def _milliseconds(least: int, most: float = math.inf) -> Callable[[str], float]:
    return lambda text: _whole(text, least, most) / 1000


_ENV = "AGY_ACP_ADMISSION_"
_POSITIVE = attrs.validators.gt(0)
_FINITE = attrs.validators.lt(math.inf)


class Admission(Middleware):
    """Queue the turns of all agyproxy processes that share a folder. Off until enabled."""

    guard = True
    place = Place.TURN + 1
    needs = KernelFix.needs
    chunks_kept_apart = ()

    @attrs.frozen
    class Options:
        enabled: bool = option(False, "Turn the queue on", env={f"{_ENV}ENABLED": parse_bool})
        seats: int = option(
            8,
            "Turns that may run at once",
            env={f"{_ENV}MAX_ACTIVE_TURNS": _whole},
            validator=_POSITIVE,
        )
        starts: int = option(
            8,
            "Turns that may be waiting for their first output at once",
            env={f"{_ENV}MAX_CONCURRENT_STARTS": _whole},
            validator=_POSITIVE,
        )
        start_interval: float = option(
            2,
            "Seconds between the starts of two turns",
            env={f"{_ENV}MIN_START_INTERVAL_MS": _milliseconds(2000)},
            validator=_FINITE,
        )
        queue_timeout: float = option(
            1800,
            "Seconds after which a waiting prompt is refused",
            env={f"{_ENV}QUEUE_TIMEOUT_MS": _milliseconds(1, 1_800_000)},
            validator=_POSITIVE,
        )
        cooldown: float = option(
            30,
            "Seconds for which an overloaded model gets no new turn",
            env={f"{_ENV}CAPACITY_COOLDOWN_MS": _milliseconds(30_000)},
            validator=_FINITE,
        )
        state_dir: Path | None = option(
            None, "The shared folder: absolute, and private", env={"AGY_ACP_STATE_DIR": Path}
        )

    options: Options
    _seats: "Seats"

    def applies(self) -> bool:
        return self.options.enabled

    async def start(self) -> None:
        if self.options.enabled:
            from antigravity_fix_admission.seats import Seats

            self._seats = await Seats.open(self)

    async def launch(self, launch: Launch) -> Launch:
        if not self.options.enabled:
            return launch
        return attrs.evolve(launch, keep_open=(*launch.keep_open, *self._seats.keep_open))

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        return await self._seats.run_turn(request, forward)

    @on
    def output(self, update: AgentMessageChunk | AgentThoughtChunk | ToolCall) -> None:
        self._seats.end_start(self.session(update))
