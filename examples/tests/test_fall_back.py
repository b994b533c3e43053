import pytest

from agyproxy.testing import Kernel, on_mock_clock, simulate
from examples.fall_back import NOTE, FallBack


@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
@on_mock_clock
async def test_another_model_goes_on_and_the_prompt_is_not_repeated(profile):
    async def model(turn):
        if NOTE not in turn.text:
            await turn.run("deploy")
            await turn.fail("capacity")
        await turn.say("Deployed.")

    async with simulate(FallBack(), installed=True, agent=Kernel(profile, model)) as editor:
        reply = await editor.prompt("Ship it")
        first, second = editor.agent.prompts
    assert (reply.stop_reason, reply.text.strip()) == ("end_turn", "Deployed.")
    assert first.model != second.model
    assert "Ship it" not in second.text
    assert "is overloaded" in reply.notices[0]
    assert reply.of_kind("config_option_update")


@pytest.mark.parametrize(("kind", "prompts"), [("capacity", 2), ("quota", 1)])
@on_mock_clock
async def test_the_error_is_shown_when_no_model_can_help(kind, prompts):
    async def model(turn):
        await turn.fail(kind)

    own = FallBack.configured(models=["no-such-model", "gemini-3.1-pro"])
    async with simulate(own, installed=True, agent=Kernel(model=model)) as editor:
        assert (await editor.prompt("Ship it")).error["data"]["kind"] == kind
        assert len(editor.agent.prompts) == prompts
