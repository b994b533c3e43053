from agyproxy import __version__
from agyproxy.settings import General, Settings
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_status import Status
from antigravity_fix_status.demo import scenario


def test_problem_the_model_gets_the_command():
    assert "Model: gemini" not in str(scenario.run(None))
    assert scenario.run(Status)[0].startswith("- Model: gemini")


@on_mock_clock
async def test_it_shows_what_the_editor_chose_and_calls_no_model():
    others = Settings(General(only=["modes", "models", "agy-cli"])).middleware()
    async with simulate(Status(), *others, agent=Kernel("1.2.1")) as editor:
        await editor.set_mode("plan")
        await editor.set_option("model", "gemini-3.1-pro")
        reply = await editor.prompt("/status")
        rows = dict(line[4:].split(":** ") for line in reply.text.splitlines())
        assert rows["Model"] == "gemini-3.1-pro, thinking high"
        assert (rows["Mode"], rows["Channel"]) == ("plan", "kernel")
        assert rows["Context"] == "not reported yet"
        assert rows["Versions"] == f"agyproxy {__version__}, antigravity-acp 1.2.1"
        # As in `agyproxy doctor`: the names that a user can turn off, and not their parts.
        assert rows["Active fixes"] == "models, modes, recovery, status"
        assert "/status" not in (await editor.prompt("history")).text


@on_mock_clock
async def test_the_context_is_the_latest_that_was_reported():
    async with simulate(Status(), agent=Kernel()) as editor:
        used = (await editor.prompt("say Hi")).of_kind("usage_update")[-1]["used"]
        assert f"{used:,} of 1,048,576 tokens" in (await editor.prompt("/status")).text


@on_mock_clock
async def test_another_agent_is_left_alone():
    async with simulate(Status(), agent=ScriptedAgent()) as editor:
        editor.prompt("/status")
        prompt = await editor.agent.next("session/prompt")
        assert prompt["params"]["prompt"][0]["text"] == "/status"
