import pytest
import trio

from agyproxy import Place, UserError
from agyproxy.acp.commands import SlashCommands, slash_command
from agyproxy.bus import MiddlewareError
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate


class Mine(SlashCommands):
    @slash_command("Greet someone", hint="name")
    async def say_hello(self, request, argument):
        return f"Hello, {argument}."

    @slash_command("Ask for a review")
    async def review(self, request, argument):
        return request.appending("Review the last change.")


class Odd(SlashCommands):
    place = Place.SESSION

    @slash_command("Take the agent's command over")
    async def logout(self, request, argument):
        raise UserError("Not here.")

    @slash_command("Fail, or wait")
    async def run_(self, request, argument):
        await trio.sleep(float(argument))


def advertised(editor):
    latest = editor.seen().of_kind("available_commands_update")[-1]
    return [command["name"] for command in latest["availableCommands"]]


@on_mock_clock
async def test_a_command_answers_or_prompts():
    async with simulate(Mine()) as editor:
        reply = await editor.prompt(" /say-hello\nAda L. ")
        assert (reply.text, reply.stop_reason) == ("Hello, Ada L..", "end_turn")
        assert not editor.agent.prompts
        await editor.prompt("/review")
        await editor.prompt("/say-hellos")
        first, second = (prompt.text for prompt in editor.agent.prompts)
        assert "Review the last change." in first
        assert second == "/say-hellos"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
@on_mock_clock
async def test_commands_stay_merged_with_the_agents(profile, seed):
    async with simulate(agent=Kernel(profile=profile)) as editor:
        await trio.sleep(1)
        agents = advertised(editor)
    assert "logout" in agents
    async with simulate(Mine(), Odd(), agent=Kernel(profile=profile)) as editor:
        for step in (editor.idle, editor.load, editor.resume, editor.kill_agent):
            await step()
            await editor.prompt("hi")
            await trio.sleep(1)
            assert sorted(advertised(editor)) == sorted([*agents, "say-hello", "review", "run"])


@on_mock_clock
async def test_an_agent_without_commands_gets_them_after_each_opening():
    async with simulate(Mine(), agent=ScriptedAgent()) as editor:
        await editor.load("earlier")
        await editor.idle()
        assert ["method" in frame for frame in editor.received[1:]] == [False, True, False, True]
        assert editor.seen().updates[0]["availableCommands"][0]["input"] == {"hint": "name"}


@on_mock_clock
async def test_a_failed_or_cancelled_command_never_reaches_the_model(caplog):
    async with simulate(Odd(), allow_faults=True) as editor:
        assert (await editor.prompt("/logout")).error["message"] == "Not here."
        assert "/run failed" in (await editor.prompt("/run 0")).error["message"]
        assert "Odd.run_ returned a NoneType; return the reply as text" in caplog.text
        reply = editor.prompt("/run 1000")
        editor.cancel()
        assert ((await reply).stop_reason, reply.seconds) == ("cancelled", 0)
        assert not editor.agent.requests("session/prompt")


def test_mistakes_name_the_method_and_the_cure():
    def plain(self, request, argument): ...

    async def run(self, request, argument): ...

    with pytest.raises(MiddlewareError, match=r"plain: write it as `async def plain\(self, req"):
        slash_command("x")(plain)
    with pytest.raises(MiddlewareError, match=r'run: write @slash_command\("what it does"\)'):
        slash_command(run)
    with pytest.raises(MiddlewareError, match=r"Bad\.run would hide .* call it `run_`"):
        type("Bad", (SlashCommands,), {"run": slash_command("x")(run)})
