"""Middleware's slash commands, with every fix on, while the real engine works."""

from pathlib import Path

import trio

from tests.engine.model import run_command

SHORTCUTS = str(Path(__file__).parents[2] / "examples/slash_commands.py")


async def test_a_local_command_leaves_an_open_dialog_and_its_turn_alone(rig, model):
    model.script(run_command("touch made", rig.workspace), "Done.", "Reviewed.")
    async with rig.proxied("--load", SHORTCUTS) as editor, trio.open_nursery() as nursery:
        editor.permission = lambda request: None
        session = await editor.new_session()

        async def type_at_the_dialog():
            dialog = await editor.frame(lambda f: f.get("method") == "session/request_permission")
            assert str(rig.workspace) in (await editor.prompt(session, "/where")).text
            options = dialog["params"]["options"]
            allow = next(each["optionId"] for each in options if each["kind"] == "allow_once")
            outcome = {"outcome": "selected", "optionId": allow}
            await editor.send(id=dialog["id"], result={"outcome": outcome})

        nursery.start_soon(type_at_the_dialog)
        turn = await editor.prompt(session, "Go.")
        assert (turn.result["stopReason"], turn.text[-5:]) == ("end_turn", "Done.")
        assert (rig.workspace / "made").exists()
        assert (await editor.prompt(session, "/review races")).text == "Reviewed."
    assert "look for races" in model.requests[-1].text
    assert "/where" not in model.requests[-1].text
