import pytest
import trio

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import FAILURES
from antigravity_fix_errors import Errors

profiles = pytest.mark.parametrize("profile", ["1.2.1", "1.5"])


@profiles
@on_mock_clock
async def test_problem(profile):
    async with simulate(agent=Kernel(profile=profile)) as editor:
        reply = await editor.prompt("fail model")
        assert (reply.text, reply.stop_reason) == (FAILURES["model"], "end_turn")


@profiles
@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        ("model", "model", "failed: unknown provider for model gemini-3.8-flash (HTTP 400)"),
        ("api-key", "account", "API key not valid"),
        ("quota", "quota", "It resets in 1 hour, 28 minutes."),
        ("quota-date", "quota", "It resets on Jan 5, 2027 14:30 UTC."),
        ("exhausted", "rate_limit", "Resource has been exhausted"),
        ("credits", "quota", "Your prepayment credits are depleted."),
        ("too-long", "input_too_long", "maximum number of tokens allowed (1048576)"),
        ("image", "attachment", "Unable to process input image."),
        ("network", "network", "the connection dropped"),
        ("certificate", "network", "certificate"),
        ("refusal", "quota", "quota is used up"),
        ("capacity", "capacity", "overloaded"),
        ("demand", "capacity", "overloaded"),
        ("mcp", "mcp", "'probe' failed to initialize"),
        ("harness", "engine_lost", "WS close code 1006"),
        ("engine", "engine_lost", "Failed to rebuild agent"),
        ("checkpoint", "engine_lost", "doneCh"),
    ],
)
@pytest.mark.parametrize("before", ["", "say Half an ans;;"])
@on_mock_clock
async def test_a_failure_becomes_an_error(profile, failure, kind, words, before):
    async with simulate(Errors(), agent=Kernel(profile=profile)) as editor:
        reply = await editor.prompt(f"{before}fail {failure}")
        assert reply.error["data"]["kind"] == kind
        assert words in reply.error["message"]
        assert reply.error["code"] == -32603
        assert reply.text == ("Half an ans" if before else "")


@on_mock_clock
async def test_a_failure_that_is_answered_late_is_shown_and_still_an_error():
    async with simulate(Errors(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        reply = editor.prompt("hi")
        prompt = await agent.next("session/prompt")
        agent.say(FAILURES["quota"])
        await trio.sleep(3)
        assert reply.text == FAILURES["quota"]
        agent.end_turn(prompt)
        assert (await reply).error["data"]["resets"] == "in 1 hour, 28 minutes"


@profiles
@pytest.mark.parametrize(
    "chunks",
    [
        ["The log says ", FAILURES["model"], ", so the model id is wrong."],
        ["The log says:\n\n", FAILURES["quota"]],
        ["```\n", FAILURES["harness"], "\n```"],
        [f"It printed {FAILURES['mcp']}"],
        ["The MCP server 'probe' is running."],
    ],
)
@on_mock_clock
async def test_a_quotation_is_left_alone(profile, chunks):
    async def model(turn):
        await turn.say(*chunks)

    async with simulate(Errors(), agent=Kernel(profile=profile, model=model)) as editor:
        reply = await editor.prompt("What happened?")
        assert (reply.text, reply.stop_reason) == ("".join(chunks), "end_turn")


@profiles
@on_mock_clock
async def test_a_reply_that_repeats_the_user_and_its_replay_are_left_alone(profile):
    async with simulate(Errors(), agent=Kernel(profile=profile)) as editor:
        reply = await editor.prompt(FAILURES["model"])
        assert (reply.text, reply.stop_reason) == (FAILURES["model"], "end_turn")
        assert (await editor.load()).text == (FAILURES["model"] if profile == "1.5" else "")


@on_mock_clock
async def test_the_complaint_about_overlapping_prompts_is_no_failure():
    async with simulate(Errors()) as editor:
        first, second = editor.prompt("sleep 5"), editor.prompt("more")
        assert ((await first).stop_reason, (await second).stop_reason) == ("end_turn", "end_turn")


@on_mock_clock
async def test_other_agents_are_left_alone():
    async with simulate(Errors(), agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        agent.end_turn(await agent.next("session/prompt"), "refusal")
        assert (await reply).stop_reason == "refusal"


@on_mock_clock
async def test_a_retry_that_succeeds_is_a_notice_and_no_part_of_the_reply():
    async def model(turn):
        await turn.say("Encountered retryable error from model provider: Error 503", "Hello.")

    async with simulate(Errors(), agent=Kernel(model=model)) as editor:
        reply = await editor.prompt("hi")
        assert (reply.text, reply.stop_reason) == ("Hello.", "end_turn")
        assert reply.notices[0].startswith("Retrying. The model is overloaded: Error 503.")


@on_mock_clock
async def test_the_engines_remark_on_an_invalid_call_is_a_notice_and_no_part_of_the_reply():
    remark = (
        'The model produced an invalid tool call. ("model output error: invalid tool call error '
        '(unknown_tool) unknown tool name: `nosuch`")'
    )

    async def model(turn):
        await turn.say("Let me see. ", remark, "Hello.")

    async with simulate(Errors(), agent=Kernel(model=model)) as editor:
        reply = await editor.prompt("hi")
        assert (reply.text, reply.stop_reason) == ("Let me see. Hello.", "end_turn")
        assert "unknown tool name" in reply.notices[0]
