import pytest
import trio

from agyproxy import Middleware, Place, Prompt, PromptResult, on
from agyproxy.antigravity.phrases import EMPTY_OUTPUT
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_empty_turns import EmptyTurns

LOGGED = f'System step error (HTTP 0): {EMPTY_OUTPUT}, these cannot both be empty")'


def kernel(*steps, **settings):
    """Its model takes one step for each prompt, and repeats the last."""

    async def model(turn):
        await steps[min(len(made.prompts), len(steps)) - 1](turn)

    return (made := Kernel(model=model, **settings))


def say(*chunks):
    return lambda turn: turn.say(*chunks)


async def nothing(turn):
    pass


async def tool(turn):
    await turn.run("make")


async def retries(turn):
    await turn.retry_empty()


async def cut_off(turn):
    await turn.say("word ")
    await turn.stop("max_tokens")


@on_mock_clock
async def test_problem_a_turn_ends_normally_with_nothing_or_never():
    async with simulate() as editor:
        reply = await editor.prompt("empty")
        assert (reply.stop_reason, reply.text) == ("end_turn", "")
        reply = editor.prompt("retry")
        await trio.sleep(20)
        assert reply.result is None
        assert reply.text.count(EMPTY_OUTPUT) > 100


@pytest.mark.parametrize("first", [nothing, tool, say(" ", "\n"), retries])
@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
@on_mock_clock
async def test_a_missing_reply_is_asked_for_within_the_turn(first, profile):
    async with simulate(EmptyTurns(), agent=kernel(first, say("Here."), profile=profile)) as editor:
        reply = await editor.prompt("Go.")
        assert (reply.stop_reason, reply.text.strip()) == ("end_turn", "Here.")
        assert reply.notices == ["The model gave no reply. Asking again (1 of 2)."]
        assert (await editor.load()).user_messages == ["Go."]


@on_mock_clock
async def test_usage_is_summed():
    async with simulate(EmptyTurns(), agent=kernel(tool, cut_off, say("Here."))) as editor:
        usage = (await editor.prompt("Go.")).result["usage"]
        results = [c.frame.body.get("result", {}) for c in editor.traffic.crossings if c.inbound]
        parts = [result["usage"] for result in results if "usage" in result]
        assert len(parts) == 3
        assert usage == {key: sum(part[key] for part in parts) for key in usage}


@pytest.mark.parametrize("step", [nothing, say(" "), retries])
@on_mock_clock
async def test_nothing_at_all_is_an_error_after_two_follow_ups(step):
    async with simulate(EmptyTurns(), agent=kernel(step)) as editor:
        reply = await editor.prompt("Go.")
        assert reply.error["data"]["kind"] == "empty_turn"
        assert not reply.text.strip()
        assert len(editor.agent.prompts) == 3
        assert reply.seconds < 3


@on_mock_clock
async def test_the_limit_holds_for_the_turn_when_another_fix_prompts_again():
    class Again(Middleware):
        place = Place.QUEUE

        @on
        async def prompt(self, request: Prompt, forward) -> PromptResult:
            await forward(request)
            return await forward(request.follow_up("Again."))

    async with simulate(Again(), EmptyTurns(), agent=kernel(tool, nothing)) as editor:
        await editor.prompt("Go.")
        assert len(editor.agent.prompts) == 2 + 2


@on_mock_clock
async def test_work_without_a_reply_ends_with_a_warning():
    async with simulate(EmptyTurns(), agent=kernel(tool, nothing)) as editor:
        reply = await editor.prompt("Go.")
        assert reply.stop_reason == "end_turn"
        assert reply.notices[-1] == "The model ended the turn without a reply."
        assert len(editor.agent.prompts) == 3


@on_mock_clock
async def test_retries_that_follow_some_text_are_stopped_and_the_task_goes_on():
    async def falters(turn):
        await turn.say("Looking. ")
        await turn.retry_empty()

    async with simulate(EmptyTurns(), agent=kernel(falters, say("Found."))) as editor:
        assert (await editor.prompt("Go.")).text == "Looking. Found."


@on_mock_clock
async def test_retries_that_show_only_in_the_log_are_stopped():
    async def unseen(turn):
        while True:
            await turn.stderr(LOGGED, level="W")
            await turn.stall(0.15)

    async with simulate(EmptyTurns(), agent=kernel(unseen, say("Here."))) as editor:
        assert (await editor.prompt("Go.")).text == "Here."


@on_mock_clock
async def test_retries_after_a_command_are_stopped_without_a_follow_up():
    async with simulate(EmptyTurns(), agent=kernel(retries)) as editor:
        assert "empty output" in (await editor.prompt("/plan it")).error["message"]
        assert len(editor.agent.prompts) == 1


@pytest.mark.parametrize(
    ("steps", "text", "reason", "prompts"),
    [
        ((cut_off, say("end")), "word end", "end_turn", 2),
        ((cut_off,), "word " * 4, "max_tokens", 4),
    ],
)
@on_mock_clock
async def test_a_reply_that_is_cut_off_continues_up_to_three_times(steps, text, reason, prompts):
    async with simulate(EmptyTurns(), agent=kernel(*steps)) as editor:
        reply = await editor.prompt("Go.")
        assert (reply.text, reply.stop_reason) == (text, reason)
        assert len(editor.agent.prompts) == prompts
        assert "output limit" in reply.updates[-1]["content"]["text"]


@pytest.mark.parametrize(
    "prompt",
    [
        "stop max_tokens",  # The input is too long.
        "say Your response exceeded the maximum output token limit;;stop max_tokens",
        "say Text;;stop max_turn_requests",
        "stop max_turn_requests",
        "stop refusal",
        "fail model",
        "fail quota",
        "crash",
        "/review\nempty",
        "say Looking.;;read notes.txt",
        "think Hm.;;sleep 3600",
    ],
)
@on_mock_clock
async def test_left_alone(prompt):
    async with simulate(EmptyTurns()) as editor:
        assert not (await editor.prompt(prompt)).notices
        assert len(editor.agent.requests("session/prompt")) == 1


@pytest.mark.parametrize("choice", ["deny", None])
@pytest.mark.parametrize("step", [tool, lambda turn: turn.ask("Which?", "a", "b")])
@on_mock_clock
async def test_work_is_not_resumed_after_a_refusal(choice, step):
    async with simulate(EmptyTurns(), agent=kernel(step)) as editor:
        editor.permission = None
        reply = editor.prompt("Go.")
        editor.choose(await editor.next("session/request_permission"), choice)
        assert ((await reply).stop_reason, reply.notices) == ("end_turn", [])
        assert len(editor.agent.prompts) == 1


@pytest.mark.parametrize(
    "prompt",
    [
        "please stop",
        "请先停一下",
        "Ne réponds pas.",
        "Don't reply.",
        "The buttons don't respond to clicks. Fix it.",
    ],
)
@on_mock_clock
async def test_the_note_is_the_same_for_any_words_and_urges_nothing(prompt):
    async with simulate(EmptyTurns(), agent=kernel(nothing, say("OK."))) as editor:
        assert (await editor.prompt(prompt)).text == "OK."
        note = editor.agent.prompts[1].text
        assert "If it asks you to stop, wait or be silent, do no work" in note
        assert "go on" not in note


@pytest.mark.parametrize("word", ["Stop!", "停止"])
@on_mock_clock
async def test_silence_after_a_stop_word_is_left_alone(word):
    async with simulate(EmptyTurns(), agent=kernel(nothing)) as editor:
        assert (await editor.prompt(word)).stop_reason == "end_turn"
        assert len(editor.agent.prompts) == 1


@pytest.mark.parametrize("kind", ["command", "subagent"])
@on_mock_clock
async def test_retries_are_not_stopped_until_background_work_has_ended(kind, scratch_home):
    async def falters(turn):
        if kind == "command":
            await turn.background("make", seconds=10)
        else:
            await turn.subagent("Builder", lambda child: child.run("make", seconds=10))
        await turn.retry_empty(every=0.5)

    agent = kernel(falters, say("Built."), home=scratch_home / ".gemini")
    async with simulate(EmptyTurns(), agent=agent) as editor:
        reply = await editor.prompt("Build.")
        assert (reply.text, len(reply.notices)) == ("Built.", 2)
        assert "background work" in reply.notices[0]
        assert 10 < reply.seconds < 15


@on_mock_clock
async def test_without_a_database_a_command_that_may_still_run_is_spared():
    async def falters(turn):
        await turn.background("make", seconds=100)
        await turn.retry_empty(every=1)

    async with simulate(EmptyTurns(), agent=kernel(falters)) as editor:
        reply = editor.prompt("Build.")
        await trio.sleep(20)
        assert "background work" in reply.notices[0]
        assert not editor.agent.requests("session/cancel")
        editor.cancel()


@pytest.mark.parametrize("first", [nothing, cut_off, retries])
@on_mock_clock
async def test_a_cancel_during_a_follow_up_gives_one_cancelled_answer(first):
    async with simulate(EmptyTurns(), agent=kernel(first, lambda turn: turn.stall())) as editor:
        reply = editor.prompt("Go.")
        await trio.sleep(5)
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        await trio.sleep(60)
        assert len(editor.agent.prompts) == 2


@on_mock_clock
async def test_no_follow_up_when_the_kernel_ends_a_cancelled_turn_normally():
    async with simulate(EmptyTurns(), agent=ScriptedAgent("antigravity-acp")) as editor:
        reply = editor.prompt("Go.")
        editor.cancel()
        editor.agent.end_turn(await editor.agent.next("session/prompt"))
        assert not (await reply).error
        assert len(editor.agent.messages("session/prompt")) == 1


@on_mock_clock
async def test_an_error_in_the_follow_up_is_an_error():
    async with simulate(EmptyTurns(), agent=kernel(nothing, lambda turn: turn.crash())) as editor:
        assert (await editor.prompt("Go.")).error["data"]["kind"] == "agent_exited"


@on_mock_clock
async def test_left_alone_retries_that_succeed_and_quotations_in_the_log():
    async def stumbles(turn):
        for _ in range(3):
            await turn.stderr(f'RAW WS MSG: {{"text": "{LOGGED}"}}', level="W", times=9)
            await turn.stall(1)
            await turn.stderr(LOGGED, level="W", times=4)
            await turn.stall(1)
            await turn.read("notes.txt")
        await turn.say("Done.")

    async with simulate(EmptyTurns(), agent=kernel(stumbles)) as editor:
        assert (await editor.prompt("Go.")).text == "Done."
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_left_alone_another_agent():
    async with simulate(EmptyTurns(), agent=ScriptedAgent()) as editor:
        reply = editor.prompt("Go.")
        editor.agent.end_turn(await editor.agent.next("session/prompt"))
        assert (await reply).stop_reason == "end_turn"


@pytest.mark.parametrize(("after_echo", "prompts"), [("\n", 2), ("Done.", 1)])
@on_mock_clock
async def test_an_echo_of_the_engines_notice_is_no_reply(after_echo, prompts):
    async def model(turn):
        if len(kernel.prompts) == 1:
            await turn.leak("Task 1 has finished.")
            await turn.say(after_echo)
        else:
            await turn.say("Done.")

    async with simulate(EmptyTurns(), agent=(kernel := Kernel(model=model))) as editor:
        assert (await editor.prompt("hi")).text.endswith("Done.")
        assert len(kernel.prompts) == prompts


WRITTEN_CALLS = [
    ["call:default_api:run_command{CommandLine:make,Cwd:/work}"],
    ["\n ca", "ll:default_", "api:view_file{AbsolutePath:", "/a.py}", "\n"],
    ["call:default_api:run_command{CommandLine:<ctrl46>echo `date`<ctrl46>}<ctrl45>"],
    ["<|tool_call>call:list_dir{DirectoryPath:.}<tool_call|>"],
    ["call:default_api:write_to_file{CodeContent:", "x = 1\n" * 5000, "}"],
    ["call:default_api:ci.get-job{id:1}call:default_api:ci.get-job{id:2}"],
    ["Voy a ejecutar `make`.\n\n", "call:default_api:run_command{CommandLine:make}"],
    ["テストを実行します。call:default_api:run_command{CommandLine:pytest}"],
    ['```tool_code\nprint(default_api.run_command(CommandLine="make"))\n```'],
]


@pytest.mark.parametrize("chunks", WRITTEN_CALLS, ids=range(len(WRITTEN_CALLS)))
@pytest.mark.parametrize("after_work", [False, True])
@on_mock_clock
async def test_a_tool_call_written_as_text_is_asked_for_again(chunks, after_work):
    async def writes(turn):
        if after_work:
            await turn.say("Looking. " * 1000)
            await turn.read("notes.txt")
        await turn.say(*chunks)

    async def calls(turn):
        await turn.run("make")
        await turn.say("Built (at last)")

    async with simulate(EmptyTurns(), agent=kernel(writes, calls)) as editor:
        reply = await editor.prompt("Build it.")
        assert (reply.stop_reason, reply.tool_calls[-1]["status"]) == ("end_turn", "completed")
        assert reply.notices == [
            "The model wrote a tool call as text, so it did not run. Asking again (1 of 2)."
        ]


@pytest.mark.parametrize(
    ("prompt", "then", "prompts"),
    [("Go.", say(*WRITTEN_CALLS[0]), 3), ("Go.", nothing, 3), ("/review", nothing, 1)],
)
@on_mock_clock
async def test_a_tool_call_that_stays_text_is_an_error(prompt, then, prompts):
    async with simulate(EmptyTurns(), agent=kernel(say(*WRITTEN_CALLS[0]), then)) as editor:
        error = (await editor.prompt(prompt)).error
        assert error["data"]["kind"] == "empty_turn"
        assert "tool call as text" in error["message"]
        assert len(editor.agent.prompts) == prompts


@pytest.mark.parametrize(
    "text",
    [
        "It wrote `call:default_api:run_command{CommandLine:ls}`",
        "Like this:\n```\ncall:default_api:run_command{CommandLine:ls}\n```",
        "Like this:\n\n    call:default_api:run_command{CommandLine:ls}",
        "The syntax is call:default_api:run_command{CommandLine:ls}",
        "call:default_api:run_command{CommandLine:ls} is how a model spells a call.",
        "```python\nprint(default_api.get_user(1))\n```",
        '{"call": {"default_api": 1}}',
    ],
)
@on_mock_clock
async def test_left_alone_a_reply_about_a_tool_call(text):
    async with simulate(EmptyTurns(), agent=kernel(say(text))) as editor:
        assert (await editor.prompt("Explain.")).text == text
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_agy_acp_is_continued_after_the_output_limit_and_for_nothing_else():
    async with simulate(EmptyTurns(), agent=ScriptedAgent("Antigravity ACP Server")) as editor:
        agent, reply = editor.agent, editor.prompt("Go.")
        for text, reason in [("Half ", "max_tokens"), ("whole.", "end_turn")]:
            prompt = await agent.next("session/prompt")
            agent.say(text)
            agent.end_turn(prompt, reason)
        assert ((await reply).text, reply.stop_reason) == ("Half whole.", "end_turn")

        reply = editor.prompt("Go.")
        agent.end_turn(await agent.next("session/prompt"))
        assert ((await reply).stop_reason, reply.notices) == ("end_turn", [])

        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        editor.prompt("A message that steers it.")
        await agent.next("session/prompt")
        agent.say("Half ")
        agent.end_turn(prompt, "max_tokens")
        assert (await reply).stop_reason == "max_tokens"
        assert len(agent.messages("session/prompt")) == 5
