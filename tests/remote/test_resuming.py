"""What the editor and the agent see when the link between them breaks."""

import math
import random

import pytest
import trio

from agyproxy.remote import client
from agyproxy.settings import General, Settings
from tests.remote.rig import connected, hosting, relaying


def texts(agent):
    return [each["params"]["prompt"][0]["text"] for each in agent.messages("session/prompt")]


@pytest.mark.parametrize("seed", [1, 2])
async def test_a_hundred_cuts_lose_repeat_and_reorder_nothing(seed):
    chance = random.Random(seed)
    async with (
        hosting() as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        (agent,) = host.agents
        # One cut in ten falls in the handshake or just after it; the rest fall anywhere.
        relay.allowance = lambda: chance.randrange(1000 if chance.random() < 0.1 else 60_000)
        relay.cut()
        prompts, said, notes = [], [], []
        while relay.cuts < 100 and len(prompts) < 1000:
            turn = len(prompts)
            prompts.append(f"{turn} " + "é" * chance.randrange(5000))
            reply = editor.prompt(prompts[-1])
            prompt = await agent.next("session/prompt")
            for part in range(10):
                said += (chunks := [f"{turn}.{part}.{n} ✓" for n in range(30)])
                agent.say(*chunks)
                notes.append({"n": len(notes)})
                editor.notify("_test/note", notes[-1])
                await trio.lowlevel.checkpoint()
            answer = await agent.answer_to(agent.ask_permission(f"t{turn}"))
            assert answer["result"]["outcome"]["optionId"] == "allow"
            agent.end_turn(prompt)
            assert (await reply).stop_reason == "end_turn"
            assert reply.text == "".join(said[-300:])
        relay.allowance = lambda: math.inf
        await agent.until(lambda: len(agent.messages("_test/note")) >= len(notes))

        assert relay.cuts >= 100
        assert editor.seen().text == "".join(said)
        assert texts(agent) == prompts
        assert [each["params"] for each in agent.messages("_test/note")] == notes
        assert len(editor.messages("session/request_permission")) == len(prompts)
        assert host.agents == [agent]


async def test_the_turn_goes_on_and_its_permission_request_waits(monkeypatch):
    monkeypatch.setattr(client, "_SECONDS_UNNOTICED", 0)
    async with (
        hosting() as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        (agent,), editor.permission = host.agents, None
        reply = editor.prompt("work")
        prompt = await agent.next("session/prompt")
        first = agent.ask_permission("before")
        shown = await editor.next("session/request_permission")

        relay.cut(down=True)
        await editor.until(lambda: reply.notices)
        editor.choose(shown, "deny")
        agent.say("meanwhile")
        second = agent.ask_permission("during")
        relay.down = False

        editor.choose(await editor.next("session/request_permission"), "allow")
        answers = [await agent.answer_to(id) for id in (first, second)]
        assert [each["result"]["outcome"]["optionId"] for each in answers] == ["deny", "allow"]
        agent.end_turn(prompt)
        assert (await reply).text == "meanwhile"
        assert len(editor.messages("session/request_permission")) == 2
        assert ["is down" in each for each in reply.notices] == [True, False]


async def test_pings_find_a_link_that_died_without_a_word():
    async with (
        hosting(ping=0.3) as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        relay.fall_silent()
        reply = editor.prompt("anyone there?")
        host.agents[0].end_turn(await host.agents[0].next("session/prompt"))
        assert (await reply).stop_reason == "end_turn"


async def assert_restored(host, editor):
    """The next prompt finds its session in a new agent, and the lost one is not sent again."""
    before = len(host.agents)
    reply = editor.prompt("again")
    await host.until_running(1)
    (agent,) = host.agents[before:]
    agent.end_turn(await agent.next("session/prompt"))
    assert (await reply).stop_reason == "end_turn"
    assert [each["params"]["sessionId"] for each in agent.messages("session/resume")] == ["s1"]
    assert texts(agent) == ["again"]


async def test_past_the_grace_period_the_turn_fails_and_the_session_is_restored():
    async with (
        hosting(grace=0.3) as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        reply = editor.prompt("work")
        await host.agents[0].next("session/prompt")
        relay.cut(down=True)
        assert "The link was down for more than 0.3 s." in (await reply).error["message"]
        assert "Can't connect to ws://" in (await editor.prompt("too soon")).error["message"]
        await host.until_running(0)
        relay.down = False
        await assert_restored(host, editor)


async def test_past_the_buffer_the_turn_fails_and_the_session_is_restored():
    async with (
        hosting(buffer_bytes=2**21) as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        reply = editor.prompt("work")
        await host.agents[0].next("session/prompt")
        relay.cut(down=True)
        host.agents[0].say(*["x" * 2**16] * 64)
        await host.until_running(0)
        relay.down = False
        assert "More than 2 MiB of messages" in (await reply).error["message"]
        await assert_restored(host, editor)


async def test_a_server_that_is_shut_down_says_so_and_its_successor_restores_the_session():
    async with relaying(None) as relay, trio.open_nursery() as nursery:

        async def first_server(task_status):
            async with hosting() as host:
                relay.target = host.address
                task_status.started()
                await host.until_running(1)
                await host.agents[0].next("session/prompt")

        await nursery.start(first_server)
        async with connected(relay.address) as editor:
            assert "The server was shut down." in (await editor.prompt("work")).error["message"]
            async with hosting() as host:
                relay.target = host.address
                await assert_restored(host, editor)


async def test_a_server_that_has_forgotten_the_connection_is_not_waited_for():
    async with (
        hosting() as host,
        hosting() as successor,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        reply = editor.prompt("work")
        await host.agents[0].next("session/prompt")
        relay.target = successor.address
        relay.cut()
        assert "It may have been restarted." in (await reply).error["message"]
        await assert_restored(successor, editor)


async def test_a_message_larger_than_the_buffer_passes_while_there_is_a_link():
    async with hosting(buffer_bytes=2**21) as host, connected(host.address) as editor:
        (agent,), text = host.agents, "é" * 2**21
        reply = editor.prompt(text)
        prompt = await agent.next("session/prompt")
        agent.say(*texts(agent))
        agent.end_turn(prompt)
        assert (await reply).text == text


async def test_an_editor_that_leaves_frees_its_agent_without_a_grace_period():
    async with hosting() as host:
        async with connected(host.address):
            assert host.running == 1
        await host.until_running(0)


async def test_the_model_and_effort_asked_for_reach_the_servers_chain():
    settings = Settings(General(only=(), model="é\r\nx: y", effort="low"))
    async with hosting() as host, connected(host.address, settings):
        assert [(each.model, each.effort) for each in host.hellos] == [("é\r\nx: y", "low")]
