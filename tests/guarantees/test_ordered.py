"""Within a session, messages keep their order unless a middleware holds one on purpose."""

from typing import Any

import trio
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import AgentMessageChunk, Middleware, Prompt, Request, on
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate
from tests.guarantees.strategies import seeds


class Dawdles(Middleware):
    """Yields to the scheduler on both ways, as any real `await` might."""

    def __init__(self, name="dawdles", ticks=0):
        self.name, self.ticks = name, ticks

    @on
    async def any_request(self, request: Request[Any], forward):
        for _ in range(self.ticks):
            await trio.lowlevel.checkpoint()
        result = await forward(request)
        for _ in range(self.ticks):
            await trio.lowlevel.checkpoint()
        return result


class HoldsText(Middleware):
    @on
    def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        self.hold(chunk, at_most=100)
        return None


class Waits(Middleware):
    @on
    async def prompt(self, request: Prompt, forward):
        if request.session_id == "s1":
            await trio.sleep(10)
        return await forward(request)


chains = st.lists(st.integers(0, 3), max_size=5).map(
    lambda ticks: [Dawdles(f"m{number}", each) for number, each in enumerate(ticks)]
)


@given(seed=seeds, chain=chains, burst=st.lists(st.sampled_from("pcrn"), max_size=10))
@on_mock_clock
async def test_a_burst_from_the_editor_arrives_in_order(seed, chain, burst):
    async with simulate(*chain, agent=(agent := ScriptedAgent())) as editor:
        for step in burst:
            match step:
                case "p":
                    editor.prompt("hi")
                case "c":
                    editor.cancel()
                case "r":
                    editor.start("_x/request", {"sessionId": "s1"})
                case "n":
                    editor.notify("_x/note", {"sessionId": "s1"})
        await editor.idle()
        assert agent.received == editor.sent


@given(
    seed=seeds,
    chain=chains,
    holding=st.booleans(),
    burst=st.lists(st.sampled_from("tpa"), max_size=10),
)
@on_mock_clock
async def test_a_burst_from_the_agent_arrives_in_order(seed, chain, holding, burst):
    chain = [*chain, HoldsText()] if holding else chain
    async with simulate(*chain, agent=(agent := ScriptedAgent())) as editor:
        editor.permission = None
        prompts = []
        for _ in range(burst.count("a") + 1):
            editor.prompt("hi")
            prompts.append(await agent.next("session/prompt"))
        for number, step in enumerate([*burst, "a"]):
            match step:
                case "t":
                    agent.say(str(number))
                case "p":
                    agent.ask_permission()
                case "a":
                    agent.end_turn(prompts.pop())
        await editor.idle()
        assert editor.received == agent.sent


@given(seed=seeds)
@on_mock_clock
async def test_a_prompt_that_its_cancel_overtook_is_never_sent(seed):
    async with simulate(Waits(), agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        assert not agent.messages("session/prompt")


@given(seed=seeds)
@on_mock_clock
async def test_a_session_that_waits_delays_no_other(seed):
    async with simulate(Waits(), agent=(agent := ScriptedAgent())) as editor:
        await editor.new_session()
        editor.prompt("slow", "s1")
        quick = editor.prompt("quick", "s2")
        agent.end_turn(await agent.next("session/prompt"))
        assert (await quick).seconds == 0


@on_mock_clock
async def test_a_hold_ends_by_itself():
    async with simulate(HoldsText(), agent=(agent := ScriptedAgent())) as editor:
        agent.say("one", "two")
        await editor.until(lambda: editor.seen().text == "onetwo")
        assert trio.current_time() == 100


@on_mock_clock
async def test_messages_sent_behind_initialize_wait_for_its_answer():
    async with simulate(agent=(agent := ScriptedAgent()), start=False) as editor:
        result = agent.results.pop("initialize")
        editor.start("initialize", {"protocolVersion": 1})
        editor.notify("_x/note")
        request = await agent.next("initialize")
        await editor.idle()
        assert not agent.messages("_x/note")
        agent.answer(request, result)
        await agent.next("_x/note")
