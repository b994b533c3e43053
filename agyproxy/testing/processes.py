"""The scripted editor in front of a real process."""

import contextlib
import subprocess
import sys
from collections.abc import AsyncIterator
from typing import Any

import trio

from agyproxy.bus import Lines, open_background
from agyproxy.testing.editor import Editor

#: Command lines, for this Python.
AGYPROXY = (sys.executable, "-P", "-m", "agyproxy")
SIMULATED_KERNEL = (sys.executable, "-P", "-m", "agyproxy.testing.kernel")


class Spawned(Editor):
    process: trio.Process


@contextlib.asynccontextmanager
async def spawned(*argv: object, start: bool = True, **options: Any) -> AsyncIterator[Spawned]:
    """Start a command as the editor's agent. Use the real clock.

    `options`, such as `cwd` and `env`, go to `trio.lowlevel.open_process`. Leaving the block
    closes the process's input and waits for it to end.
    """

    async def read_log(stream: trio.abc.ReceiveStream) -> None:
        lines = Lines()
        async for data in stream:
            for line in lines.feed(bytes(data)):
                editor._logged(line.decode())
        logged.set()

    editor, logged = Spawned(str(options.get("cwd", "/work"))), trio.Event()
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = editor.process = await trio.lowlevel.open_process(
        list(map(str, argv)), **(pipes | options)
    )
    assert process.stdio
    assert process.stderr
    try:
        async with process.stdio, process.stderr, open_background() as nursery:
            nursery.start_soon(read_log, process.stderr)
            async with editor.talking(process.stdio):
                if start:
                    await editor.initialize()
                    await editor.new_session()
                yield editor
            await process.wait()
            await logged.wait()
    except Exception as error:
        error.add_note("\n".join(["The end of its stderr:", *editor.log[-30:]]))
        raise
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
