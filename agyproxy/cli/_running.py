"""Running a command's main task."""

import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

import trio

from agyproxy.bus import RpcError, open_background
from agyproxy.errors import UserError

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


def run(task: Callable[[*_Arguments], Awaitable[_Result]], *arguments: *_Arguments) -> _Result:
    """`trio.run` for a command.

    SIGTERM and SIGHUP cancel the task, so that it cleans up, and then end the program. An
    `RpcError`, or a `UserError` from inside a nursery, comes out as a plain `UserError`.
    """

    async def main() -> _Result:
        async with open_background() as nursery:
            caught = await nursery.start(_cancel_on_signal, nursery.cancel_scope)
            return await task(*arguments)
        raise SystemExit(128 + caught[0])

    try:
        return trio.run(main)
    except BaseException as raised:
        error = raised
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, RpcError):
            raise UserError(error.message) from None
        raise error from error.__cause__


async def _cancel_on_signal(
    scope: trio.CancelScope, task_status: trio.TaskStatus[list[int]]
) -> None:
    numbers = [signal.SIGTERM]
    if sys.platform != "win32":
        numbers.append(signal.SIGHUP)
    caught: list[int] = []
    with trio.open_signal_receiver(*numbers) as signals:
        task_status.started(caught)
        caught.append(await anext(signals))
        scope.cancel()
