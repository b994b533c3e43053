"""How a turn on `agy acp` ends."""

import random

import pytest
import trio

from agyproxy import Launch
from agyproxy.antigravity import Failure
from agyproxy.settings import Settings
from agyproxy.testing import on_mock_clock, simulate
from antigravity_fix_agy_cli import AgyCli
from antigravity_fix_agy_cli.demo import SimulatedCli

QUOTA = "You have exhausted your quota on this model."
RETRY = "API error (attempt 1): UNAVAILABLE (code 503): No capacity available for this model"


def banner(words):
    return f"\n⚠ {words}\n"


def running(*fixes, version="1.5.13"):
    return simulate(*fixes, agent=SimulatedCli(version), launch=Launch(("agy", "acp")))


async def turn(editor, *chunks, reason="end_turn"):
    reply = editor.prompt("wait")
    prompt = await editor.agent.next("session/prompt")
    editor.agent.say(*chunks)
    editor.agent.end_turn(prompt, reason)
    return await reply


@on_mock_clock
async def test_problem_a_failed_turn_ends_normally():
    async with running() as editor:
        assert (await turn(editor, banner(QUOTA))).stop_reason == "end_turn"


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (QUOTA, "quota"),
        ("Usage Limit Reached\n\nIt will reset in 2 hours, 5 minutes.", "quota"),
        ("Your AI credits balance is too low to continue.", "quota"),
        ("RESOURCE_EXHAUSTED (code 429): Resets in 0s.", "rate_limit"),
        ("Our servers are experiencing high traffic right now, please try again.", "capacity"),
        (RETRY, "capacity"),
        ("There was a network issue connecting to the server, please try again.", "network"),
        ("Verification Required", "account"),
        ("Agent execution terminated due to error.", "model"),
        ("Der Dienst ist außer Betrieb.", "model"),
    ],
)
@pytest.mark.parametrize("before", ["", "These are the steps:\n```\n"])
@on_mock_clock
async def test_a_banner_that_nothing_follows_is_an_error(before, words, kind):
    async with running(*Settings().middleware()) as editor:
        reply = await turn(editor, before, banner(words))
        # The `threads` fix closes the open code block, so that the error isn't shown inside it.
        assert (reply.error["data"]["kind"], reply.text) == (kind, before and before + "```\n")
        assert reply.error["message"] == Failure.of(words).to_error().message
        assert (await turn(editor, "Fine.")).stop_reason == "end_turn"


@pytest.mark.parametrize("seed", range(20))
@on_mock_clock
async def test_any_words_fail_as_a_banner_and_pass_from_the_model(seed):
    dice = random.Random(seed)
    words = " ".join("".join(dice.choices("abcéñ配额жщλß", k=5)) for _ in range(6))
    text = banner(words)
    cuts = sorted(dice.sample(range(1, len(words)), 3))
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    async with running(AgyCli()) as editor:
        assert words in (await turn(editor, text)).error["message"]
        for chunks in (pieces, [words], [f"\n⚠\ufe0f {words}\n"], [f"It said ⚠ {words}\n"]):
            reply = await turn(editor, *chunks)
            assert (reply.text, reply.stop_reason) == ("".join(chunks), "end_turn")


@on_mock_clock
async def test_when_the_retries_run_out_the_error_has_their_cause():
    async with running(AgyCli()) as editor:
        last = banner("Agent execution terminated due to error.")
        reply = await turn(editor, banner(RETRY), last)
    assert reply.error["data"]["kind"] == "capacity"
    assert "No capacity available" in reply.error["message"]


@on_mock_clock
async def test_white_space_and_the_end_of_a_tool_call_do_not_undo_a_failure():
    async with running(AgyCli()) as editor:
        reply, agent = editor.prompt("wait"), editor.agent
        prompt = await agent.next("session/prompt")
        agent.update("tool_call", toolCallId="t1", title="make")
        agent.say(banner(QUOTA), "\n")
        agent.update("tool_call_update", toolCallId="t1", status="failed")
        await trio.sleep(60)
        agent.end_turn(prompt)
        assert (await reply).error["data"]["kind"] == "quota"


@pytest.mark.parametrize("sequel", ["text", "tool call", "second prompt", "cancel"])
@on_mock_clock
async def test_left_alone_when_the_turn_goes_on_after_a_banner(sequel):
    async with running(AgyCli()) as editor:
        reply, agent = editor.prompt("wait"), editor.agent
        prompt = await agent.next("session/prompt")
        agent.say(banner(RETRY))
        await editor.idle()
        if sequel == "text":
            agent.say("Here it is.")
        elif sequel == "tool call":
            agent.update("tool_call", toolCallId="t1", title="make", status="completed")
        elif sequel == "second prompt":
            editor.prompt("wait")
            await agent.next("session/prompt")
        if sequel == "cancel":
            editor.cancel()
        else:
            agent.end_turn(prompt)
        assert (await reply).error is None
        assert reply.updates[0]["content"]["text"] == banner(RETRY)
        editor.cancel()


@on_mock_clock
async def test_left_alone_between_turns():
    async with running(AgyCli()) as editor:
        editor.agent.say(banner(QUOTA))
        await editor.idle()
        assert editor.seen().text == banner(QUOTA)
        assert (await turn(editor)).stop_reason == "end_turn"


@pytest.mark.parametrize(("chunks", "kind"), [([], "quota"), ([banner(RETRY)], "capacity")])
@on_mock_clock
async def test_a_refusal_is_an_error(chunks, kind):
    async with running(AgyCli()) as editor:
        assert (await turn(editor, *chunks, reason="refusal")).error["data"]["kind"] == kind


@on_mock_clock
async def test_among_all_fixes_a_cut_reply_is_continued_and_an_empty_one_is_not():
    async with running(*Settings().middleware()) as editor:
        agent = editor.agent
        assert (await turn(editor)).stop_reason == "end_turn"
        assert (await turn(editor, "The first", reason="max_tokens")).stop_reason == "end_turn"
        _, _, follow_up = agent.messages("session/prompt")
        assert "output limit" in follow_up["params"]["prompt"][0]["text"]


@pytest.mark.parametrize("measured", [False, True])
@on_mock_clock
async def test_among_all_fixes_the_context_is_estimated_where_agy_sends_no_figure(measured):
    async with running(*Settings().middleware(), version="1.5.4") as editor:
        reply = editor.prompt("wait")
        prompt = await editor.agent.next("session/prompt")
        editor.agent.say("Hello.")
        if measured:
            editor.agent.update("usage_update", used=9000, size=1048576)
        editor.agent.end_turn(prompt)
        (usage,) = (await reply).of_kind("usage_update")
    assert usage.get("_meta") == (None if measured else {"agyproxy": {"estimated": True}})
