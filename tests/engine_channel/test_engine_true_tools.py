"""The model is offered, and told, only what holds."""

import pytest

from tests.engine.model import Call, view_file


async def test_an_openai_model_hears_that_it_gets_no_media(connect, model, work):
    names = ["a.mp3", "a.mp4", "a.pdf", "a.png"]
    for name in names:
        (work / name).write_bytes(b"\xff" + name.encode())
    model.script(*(view_file(work / name) for name in names), "Done.")
    async with connect(api="openai") as editor:
        reply = await editor.prompt("Go")
    assert [call["status"] for call in reply.tool_calls] == ["failed"] * 4
    said = model.requests[-1].text
    assert (said.count("only text"), said.count("Attached.")) == (4, 0)


@pytest.mark.parametrize("api", ["gemini", "openai"])
async def test_the_research_subagent_is_offered_no_timers(connect, model, api):
    entry = {"TypeName": "research", "Role": "R", "Prompt": "the task"}
    model.always("Found.", when="the task")
    model.script(Call("invoke_subagent", Subagents=[entry]))
    model.always("Done.")
    async with connect(api=api, context=200_000) as editor:
        await editor.prompt("Go")
    assert any("the task" in each.opening and each.tools for each in model.requests)
    assert not any("schedule" in each.tools for each in model.requests)
