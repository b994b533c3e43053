"""A client that comes back late, or as another process."""

import pytest
import trio
import trio.testing

from agyproxy.remote.streams import ResumableStream
from tests.remote.rig import connected, hosting, relaying
from tests.remote.test_resuming import assert_restored, texts


async def test_a_reply_that_was_finished_meanwhile_reaches_a_client_that_slept(monkeypatch):
    async with hosting(grace=0.3) as host, relaying(host.address) as relay:
        # The server's stream comes first. A sleeping client's clock counts nothing.
        expire, streams = ResumableStream.expire, []

        async def only_on_the_server(stream):
            streams.append(stream)
            if len(streams) == 1:
                await expire(stream)

        monkeypatch.setattr(ResumableStream, "expire", only_on_the_server)
        async with connected(relay.address) as editor:
            (agent,), reply = host.agents, editor.prompt("work")
            prompt = await agent.next("session/prompt")
            relay.cut(down=True)
            agent.say(*["x" * 2**16] * 40, "Done.")
            agent.end_turn(prompt)
            await host.until_running(0)
            relay.down = False
            assert (await reply).stop_reason == "end_turn"
            assert reply.text == "x" * 2**16 * 40 + "Done."
            while not editor.proxy.view.sessions["s1"].lost:
                await trio.testing.wait_all_tasks_blocked(0.01)
            await assert_restored(host, editor)


def test_a_machines_sleep_does_not_use_up_the_grace_period():
    async def main():
        stream = ResumableStream(grace=600, ping=200)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stream.expire)
            await trio.testing.wait_all_tasks_blocked()
            clock.jump(100_000)
            await trio.sleep(500)
            assert stream.ending is None
        assert "down for more than 600 s" in stream.ending

    trio.run(main, clock=(clock := trio.testing.MockClock(autojump_threshold=0)))


async def test_a_client_that_gave_up_shows_the_reply_when_the_link_is_back():
    async with (
        hosting(grace=0.3) as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        (agent,), reply = host.agents, editor.prompt("work")
        prompt = await agent.next("session/prompt")
        agent.say("Before. ")
        await editor.until(lambda: reply.text)
        relay.cut(down=True)
        editor.prompt("never arrives")
        agent.say("Done.")
        agent.end_turn(prompt)
        assert "shown when the link is back" in (await reply).error["message"]
        relay.down = False
        await editor.until(lambda: editor.seen().text == "Before. Done.")
        assert "while it was down" in editor.seen().notices[-1]
        await host.until_running(0)
        assert texts(agent) == ["work"]
        await assert_restored(host, editor)


@pytest.mark.parametrize("state", ["working", "dialog", "reading"])
async def test_an_agent_without_a_link_gives_way_to_a_restarted_editor(state):
    async with (
        hosting() as host,
        relaying(host.address) as relay,
        connected(relay.address) as old,
    ):
        (orphan,), reply = host.agents, old.prompt("work")
        prompt = await orphan.next("session/prompt")
        relay.cut(down=True)
        async with connected(host.address) as new:
            await new.load("s1")
            if state == "working":
                await trio.sleep(0.5)
                assert host.running == 2
                orphan.end_turn(prompt)
            elif state == "dialog":
                orphan.ask_permission()
            else:
                orphan.start("fs/read_text_file", {"sessionId": "s1", "path": "/work/a"})
            await host.until_running(1)
            relay.down = False
            await reply
            assert reply.stop_reason == "end_turn" or "another client" in reply.error["message"]
            assert (reply.stop_reason == "end_turn") == (state == "working")
