"""The engine stores that the model has killed a command, and tells nobody."""

import re

import trio

from agyproxy import dig
from tests.engine.model import Call, run_command


async def test_a_killed_command_ends_before_its_turn(rig, model):
    def kill_the_first(request):
        task = re.findall(r"[0-9a-f-]{32,}/task-\d+", request.text)[0]
        return Call("manage_task", Action="kill", TaskId=task)

    def status(frame):
        return dig(frame, "params", "update", "status")

    waiting = run_command("until [ -e gate ]; do sleep 0.1; done", rig.workspace, wait_ms=100)
    model.script(waiting, waiting, kill_the_first)
    model.always("Done.")
    async with rig.proxied("--only", "tool-calls", flags=["--mode", "yolo"]) as editor:
        session = await editor.new_session()

        async def let_the_second_end():
            await editor.frame(lambda frame: status(frame) == "failed")
            (rig.workspace / "gate").touch()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(let_the_second_end)
            turn = await editor.prompt(session, "Go.")
    first, second = (each["toolCallId"] for each in turn.of("tool_call"))
    ends = [(each["toolCallId"], each["status"]) for each in turn.of("tool_call_update")]
    assert [each for each in ends if each[1] != "in_progress"] == [
        (first, "failed"),
        (second, "completed"),
    ]
