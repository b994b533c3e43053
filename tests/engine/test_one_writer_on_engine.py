"""Two processes on one conversation of the real engine."""

import pytest
import trio

from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.steps import StepType
from tests.engine.model import Reply, Stall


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
