"""How long to leave an agent alone that keeps crashing."""

import math

import attrs
import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.bus import RpcError

#: After this many crashes with nothing answered in between, the agent is left alone for a while.
CRASH_LOOP = 5
CRASH_LOOP_SECONDS = 60
_FIRST_BACK_OFF_SECONDS = 0.5


@attrs.define(eq=False, repr=False)
class Crashes:
    in_a_row: int = 0
    _last: tuple[float, str] = (-math.inf, "")

    def add(self, what: str) -> None:
        self.in_a_row += 1
        self._last = (trio.current_time(), what)

    async def back_off(self) -> None:
        """Wait until the agent may be started again, or refuse if that would take long."""
        when, what = self._last
        if self.in_a_row >= CRASH_LOOP:
            if (wait := when + CRASH_LOOP_SECONDS - trio.current_time()) > 0:
                raise RpcError(
                    f"The agent has failed {self.in_a_row} times in a row, so it won't be started "
                    f"for another {math.ceil(wait)} s. The last time: {what}",
                    data={"kind": ErrorKind.CRASH_LOOP},
                )
        elif self.in_a_row > 1:
            await trio.sleep_until(when + _FIRST_BACK_OFF_SECONDS * 2 ** (self.in_a_row - 2))
