"""Plan mode, the tool policy and the system prompt, judged by what the engine does."""

import pytest

from tests.engine.model import run_command


@pytest.mark.parametrize(
    ("options", "mode", "runs"),
    [
        (["--only", "modes"], "dangerously-skip-permissions", True),
        (["--only", "modes"], "plan", False),
        (["--only", "tool-policy", "--set", "tool-policy.disable=run_command"], "yolo", False),
    ],
)
async def test_a_forbidden_command_does_not_run(rig, model, options, mode, runs):
    model.script(run_command("touch made", rig.workspace))
    model.always("Done.")
    async with rig.proxied(*options) as editor:
        session = await editor.new_session()
        await editor.request("session/set_mode", sessionId=session, modeId=mode)
        await editor.prompt(session, "Go.")
    assert (rig.workspace / "made").exists() == runs
    assert ("run_command" in str(model.requests[0].body["tools"])) == runs


async def test_the_system_prompt_reaches_the_model_in_a_later_process_too(rig, model):
    model.always("Oui.")
    async with rig.proxied("--only", "system-prompt") as editor:
        session = await editor.new_session(_meta={"systemPrompt": "Answer in French."})
        await editor.prompt(session, "One.")
    async with rig.proxied("--only", "system-prompt") as editor:
        await editor.resume(session)
        await editor.prompt(session, "Two.")
    assert ["Answer in French." in each.system for each in model.requests] == [True, True]
