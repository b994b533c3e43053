"""Two processes on one conversation of the real engine."""

import functools
import subprocess

import pytest
import trio

from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.steps import StepType
from agyproxy.remote.handshake import Address
from agyproxy.testing import AGYPROXY
from tests.engine.model import Reply, Stall, run_command
from tests.remote.rig import TOKEN, connected, relaying


async def saved_prompts(rig, session):
    steps = await Conversation.of(session, rig.conversations).steps()
    return [step.text for step in steps if step.type == StepType.USER]


@pytest.mark.parametrize(
    ("options", "kept"),
    [(("--only", ""), "A1 A2 B2"), ((), "A1 B1 B2 A2")],
    ids=["bare", "default"],
)
async def test_two_windows(rig, model, options, kept):
    model.script("a1", "b1", "b2", "a2")
    async with rig.proxied(*options) as a:
        session = await a.new_session()
        await a.prompt(session, "A1")
        async with rig.proxied(*options) as b:
            await b.load(session)
            await b.prompt(session, "B1")
            await b.prompt(session, "B2")
        await a.prompt(session, "A2")
    assert await saved_prompts(rig, session) == kept.split()


async def test_a_window_opens_during_a_turn_of_one_that_is_then_killed(rig, model):
    model.script("a1", Reply("Half ", Stall()), "b1")
    async with rig.proxied() as a, rig.proxied() as b, trio.open_nursery() as nursery:
        session = await a.new_session()
        await a.prompt(session, "A1")
        prompt = {"sessionId": session, "prompt": [{"type": "text", "text": "A2"}]}
        await a.send(id="A2", method="session/prompt", params=prompt)
        await a.frame(lambda frame: "Half" in str(frame))
        await b.load(session)
        nursery.start_soon(b.prompt, session, "B1")
        await b.frame(lambda frame: "will be sent when" in str(frame))
        a.process.kill()
    assert await saved_prompts(rig, session) == ["A1", "A2", "B1"]


async def test_a_restarted_editor_takes_its_session_from_an_agent_without_a_link(
    rig, model, monkeypatch
):
    monkeypatch.setenv("AGYPROXY_TOKEN", TOKEN)
    model.script("a1", run_command("echo hi", rig.workspace))
    model.always("Fine.")
    async with trio.open_nursery() as nursery:
        command = [*AGYPROXY, "serve", "--port", "0", "--", *rig.command()]
        serving = functools.partial(trio.run_process, command, stdout=subprocess.PIPE, check=False)
        server = await nursery.start(serving)
        address = Address.parse((await server.stdout.receive_some()).decode().split()[2])
        async with relaying(address) as relay, connected(relay.address) as old:
            old.permission = None
            session = await old.new_session(cwd=str(rig.workspace))
            await old.prompt("A1")
            orphaned = old.prompt("A2")
            await old.next("session/request_permission")
            relay.cut(down=True)
            async with connected(address) as new:
                await new.load(session, cwd=str(rig.workspace))
                for text in ("B1", "B2"):
                    assert (await new.prompt(text, session)).text == "Fine."
                relay.down = False
                assert "another client has opened" in (await orphaned).error["message"]
        server.terminate()
    assert await saved_prompts(rig, session) == ["A1", "A2", "B1", "B2"]
