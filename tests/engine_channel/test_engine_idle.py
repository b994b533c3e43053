"""An idle agent is stopped, but not while a command of its runs."""

import psutil
import pytest
import trio

from tests.engine.model import Call
from tests.engine_channel.test_engine_turns import detached, process_in

IDLE_SECONDS = 0.3
SERVER = "echo $$ > pid; exec sleep 600"


@pytest.mark.parametrize(
    ("line", "daemon"),
    [(SERVER, True), (SERVER, False), (detached("pid"), False)],
)
async def test_a_background_command_keeps_the_engine(
    connect, model, work, monkeypatch, line, daemon
):
    monkeypatch.setenv("AGYPROXY_RECOVERY_IDLE_TIMEOUT", str(IDLE_SECONDS))
    monkeypatch.setattr("agyproxy.acp.idle._SECONDS_WITH_FEW_CLOSED", IDLE_SECONDS)
    wait = 300 if line == SERVER else 10_000
    arguments = {"Cwd": str(work), "WaitMsBeforeAsync": wait, "IsDaemon": daemon}
    model.script(Call("run_command", CommandLine=line, **arguments))
    model.always("Done.")
    async with connect() as editor:
        await editor.prompt("Start the walrus.")
        process = await process_in(work / "pid")
        # No event says that nothing happened. A slow machine can't make this fail.
        await trio.sleep(5 * IDLE_SECONDS)
        assert process.is_running()
        process.kill()
        while psutil.Process().children():  # noqa: ASYNC110
            await trio.sleep(0.05)
        assert (await editor.prompt("Go on.")).text == "Done."
    assert "walrus" in model.requests[-1].text
