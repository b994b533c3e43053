import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import ContentBlock, Forward, Middleware, Place, Prompt, PromptResult, on
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_long_prompts import LongPrompts
from antigravity_fix_long_prompts.blocks import size_of
from antigravity_fix_long_prompts.excess import split

LIMIT = 192_000
LONG = "".join(f"línea {number}\n" for number in range(30_000))


def kernel():
    return Kernel(model=lambda turn: turn.say("Seen."))


def file_of(prompt):
    return Path(re.search(r"is in the file (.+)", prompt.text)[1])


def rest_of(prompt):
    return file_of(prompt).read_bytes().decode().partition("\n")[2]


@on_mock_clock
async def test_problem():
    async with simulate(agent=kernel()) as editor:
        reply = await editor.prompt(LONG)
    assert "línea 29999" not in editor.agent.prompts[0].text
    assert not reply.notices


@pytest.mark.parametrize("text", [LONG, "x" * (LIMIT + 1), "🙂" * 50_000], ids=len)
@on_mock_clock
async def test_solution(text, scratch_home):
    async with simulate(LongPrompts(), agent=kernel()) as editor:
        reply = await editor.prompt(text)
        await editor.close_session()
        replay = await editor.load()
    [prompt] = editor.agent.prompts
    head, path = prompt.blocks[0]["text"], file_of(prompt)
    assert head + rest_of(prompt) == text
    assert prompt.text == "".join(block["text"] for block in prompt.blocks)
    assert str(path) in reply.notices[0]
    assert replay.user_messages == [head]
    assert path.is_relative_to(scratch_home / ".gemini/antigravity-acp/brain" / editor.session_id)
    if os.name == "posix":
        assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


class Notes(Middleware):
    place = Place.SESSION

    @on
    async def add(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        return await forward(request.appending("Be brief."))


@on_mock_clock
async def test_what_other_fixes_add_counts_and_stays():
    async with simulate(LongPrompts(), Notes(), agent=kernel()) as editor:
        await editor.prompt("x" * LIMIT)
    [prompt] = editor.agent.prompts
    assert "Be brief." in prompt.text
    assert prompt.blocks[0]["text"] + rest_of(prompt) == "x" * LIMIT


@on_mock_clock
async def test_an_attachment_moves_whole_and_the_question_stays():
    attachment = {"type": "resource", "resource": {"uri": "file:///big.log", "text": LONG}}
    others = [
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "text", "text": "What went wrong?"},
    ]
    async with simulate(LongPrompts(), agent=kernel()) as editor:
        await editor.prompt([attachment, *others])
    [prompt] = editor.agent.prompts
    assert prompt.blocks[:-1] == others
    assert rest_of(prompt) == LONG


@given(st.lists(st.tuples(st.sampled_from(["a", "é", "🙂", "b\n"]), st.integers(0, 6000))))
def test_no_character_is_lost_or_doubled(parts):
    texts = [unit * count for unit, count in parts]
    kept, excess = split([ContentBlock.of(text) for text in texts], 10_000)
    assert sum(map(size_of, kept)) <= 10_000
    result = "".join(block.text for block in kept) + re.sub(r"(?m)^\[.*\]$", "", excess)
    for character in "aé🙂b":
        assert result.count(character) == "".join(texts).count(character)


@on_mock_clock
async def test_a_prompt_that_cannot_be_saved_is_refused(scratch_home):
    (scratch_home / ".gemini").write_text("not a folder")
    async with simulate(LongPrompts(), agent=kernel()) as editor:
        reply = await editor.prompt(LONG)
    assert "was not sent" in reply.error["message"]
    assert not editor.agent.prompts


@on_mock_clock
async def test_a_session_id_cannot_lead_out_of_the_folder(scratch_home):
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(LongPrompts(), agent=agent) as editor:
        await editor.load("../../outside")
        assert (await editor.prompt(LONG)).error
    assert not list(scratch_home.rglob("*.txt"))


@on_mock_clock
async def test_left_alone(scratch_home):
    image = {"type": "image", "mimeType": "image/png", "data": "A" * 2 * LIMIT}
    async with simulate(LongPrompts(), agent=kernel()) as editor:
        await editor.prompt([{"type": "text", "text": "é" * (LIMIT // 2)}, image])
        assert not list(editor.traffic.made_or_changed())
    assert not list(scratch_home.iterdir())


@on_mock_clock
async def test_other_agents_are_left_alone():
    agent = ScriptedAgent()
    agent.results["session/prompt"] = {"stopReason": "end_turn"}
    async with simulate(LongPrompts(), agent=agent) as editor:
        await editor.prompt(LONG)
        assert not list(editor.traffic.made_or_changed())
