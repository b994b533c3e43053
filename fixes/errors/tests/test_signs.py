"""A failure is known by the log and the database, whatever its words."""

import random

import pytest

from agyproxy.antigravity.conversation import Conversation
from agyproxy.testing import Kernel, on_mock_clock, simulate
from agyproxy.testing.kernel import FAILURES
from antigravity_fix_errors import Errors, recognise

ERROR_LINE = "Antigravity SDK error processing prompt for session"
WORDS = (
    "the Konto ist gesperrt 请 稍后 再试 ошибка сети 🙂 done OK 42 naïve `x` (a) it's 100% \\ <b>"
)
counting = pytest.mark.parametrize("profile", ["1.4", "1.5"])
profiles = pytest.mark.parametrize("profile", ["1.2.1", "1.4", "1.5"])


@pytest.fixture
def home(scratch_home):
    return scratch_home / ".gemini"


def sentence(chance):
    words = " ".join(chance.choices(WORDS.split(), k=chance.randint(1, 12)))
    return f"{words}{chance.choice('.!?。')}"


@pytest.mark.parametrize("seed", range(30))
@on_mock_clock
async def test_any_wording_is_an_error_from_the_kernel_and_a_reply_from_the_model(seed, home):
    chance = random.Random(seed)
    words = chance.choice([sentence(chance)] * 3 + [chance.choice(list(FAILURES.values()))])
    before = chance.choice([(), ("These are the steps:",), ("Half ", "an ans")])
    log, stored = chance.choice(
        [("before", False), ("after", False), ("before", True), ("after", True), ("absent", True)]
    )
    uses_tool = chance.random() < 0.5

    async def model(turn):
        if uses_tool:
            await turn.run("make")
        if turn.text.startswith("fail"):
            if before:
                await turn.say(*before)
            await turn.fail(words, code=403, log=log)
        await turn.say(*before, words)

    kernel = Kernel(
        profile=chance.choice(["1.4", "1.5"]), model=model, home=home if stored else None
    )
    async with simulate(Errors(), agent=kernel) as editor:
        for pasted in ("", words):
            failed = await editor.prompt(f"fail {pasted}")
            assert failed.error["data"]["code"] == 403 or words in FAILURES.values()
            if words not in FAILURES.values():
                assert words in failed.error["message"]
            if log == "before":
                assert failed.text == "".join(before)
            reply = await editor.prompt(f"say {pasted}")
            assert (reply.text, reply.stop_reason) == ("".join(before) + words, "end_turn")
            assert reply.seconds == 0


@counting
@pytest.mark.parametrize(
    "prompt", ["hello", "run make;;say Done.", "think Hm.;;say Yes.", "/usage"]
)
@on_mock_clock
async def test_a_healthy_turn_neither_waits_nor_looks_at_a_file(profile, prompt, home, monkeypatch):
    looked = []
    async with simulate(Errors(), agent=Kernel(profile=profile, home=home)) as editor:
        await editor.prompt("fail credits")
        monkeypatch.setattr(Conversation, "find", lambda *arguments: looked.append(arguments))
        reply = await editor.prompt(prompt)
        assert (reply.stop_reason, reply.seconds, looked) == ("end_turn", 0, [])


@profiles
@pytest.mark.parametrize(
    ("level", "line"),
    [
        ("E", f"{ERROR_LINE} 7f6358c3-8874-48e1-972d-e6a117701b45"),
        ("E", f"{ERROR_LINE} {{}}-2"),
        ("I", f"harness stderr: {ERROR_LINE} {{}}"),
        (None, f"it said E1015 11:26:07.563983 1 server.py:5558] {ERROR_LINE} {{}}"),
    ],
)
@on_mock_clock
async def test_a_line_that_is_not_about_this_session_is_left_alone(profile, level, line):
    async def model(turn):
        await turn.stderr(line.format(turn.prompt.session_id), level=level)
        await turn.say("Fine.", delay=1)

    async with simulate(Errors(), agent=Kernel(profile=profile, model=model)) as editor:
        reply = await editor.prompt("hi")
        assert (reply.text, reply.stop_reason) == ("Fine.", "end_turn")


@profiles
@on_mock_clock
async def test_a_failure_in_one_session_leaves_the_other_alone(profile):
    async with simulate(Errors(), agent=Kernel(profile=profile)) as editor:
        bystander = editor.prompt("sleep 5")
        await editor.new_session()
        assert "No luck." in (await editor.prompt("error No luck.")).error["message"]
        assert ((await bystander).text, bystander.stop_reason) == ("Awake.", "end_turn")


@counting
@on_mock_clock
async def test_a_line_that_comes_during_the_next_turn_does_not_fail_it(profile, home):
    kernel = Kernel(profile=profile, home=home, error_log="after", error_log_delay=2)
    async with simulate(Errors(), agent=kernel) as editor:
        assert (await editor.prompt("error No luck.")).error
        reply = await editor.prompt("sleep 5")
        assert (reply.text, reply.stop_reason) == ("Awake.", "end_turn")


@pytest.mark.parametrize("stored", [True, False])
@on_mock_clock
async def test_an_old_kernels_model_may_explain_an_mcp_failure(stored, home):
    words = "The MCP server 'x' failed to initialize because its token has expired."

    async def model(turn):
        await turn.say(words)

    kernel = Kernel(profile="1.2.1", model=model, home=home if stored else None)
    async with simulate(Errors(), agent=kernel) as editor:
        reply = await editor.prompt("Why?")
        assert (reply.text, reply.stop_reason) == (words, "end_turn")


@pytest.mark.parametrize("name", FAILURES)
@on_mock_clock
async def test_the_database_shows_that_an_old_kernels_model_wrote_the_very_words(name, home):
    async def model(turn):
        await turn.say(FAILURES[name])

    async with simulate(Errors(), agent=Kernel(profile="1.2.1", model=model, home=home)) as editor:
        reply = await editor.prompt("What did it say?")
        assert (reply.text, reply.stop_reason, reply.seconds) == (FAILURES[name], "end_turn", 0)


@on_mock_clock
async def test_a_damaged_database_leaves_the_log_to_decide(home):
    async with simulate(Errors(), agent=Kernel()) as editor:
        folder = home / "antigravity-acp/conversations"
        folder.mkdir(parents=True)
        (folder / f"{editor.session_id}.db").write_bytes(b"no database" * 500)
        assert "No luck." in (await editor.prompt("error No luck.")).error["message"]


@pytest.mark.parametrize("log", ["after", "absent"])
@on_mock_clock
async def test_an_old_kernel_is_judged_by_its_database_and_never_waits_when_healthy(log, home):
    async with simulate(
        Errors(), agent=Kernel(profile="1.2.1", home=home, error_log=log)
    ) as editor:
        assert "Crédit épuisé." in (await editor.prompt("error Crédit épuisé.")).error["message"]
        reply = await editor.prompt("say Crédit épuisé.")
        assert (reply.stop_reason, reply.seconds) == ("end_turn", 0)


async def log_failure(turn, message):
    await turn.stderr(f"{ERROR_LINE} {turn.prompt.session_id}", level="E")
    raised = f"Error 500, Message: {message}, Status: INTERNAL"
    await turn.stderr(f"google.antigravity.types.AntigravityExecutionError: {raised}")
    await turn.stall(0.01)


def chunk(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


@pytest.mark.parametrize(
    "updates",
    [
        [chunk("Half an answer")],
        [chunk("Kaputt"), {"sessionUpdate": "usage_update", "used": 1, "size": 9}],
        [
            chunk("Kaputt"),
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed"},
        ],
    ],
)
@on_mock_clock
async def test_the_logged_cause_is_reported_whatever_comes_around_it(updates):
    async def model(turn):
        await log_failure(turn, "Kaputt")
        for update in updates:
            await turn.update(update)

    async with simulate(Errors(), agent=Kernel(model=model)) as editor:
        assert "failed: Kaputt (HTTP 500)" in (await editor.prompt("go")).error["message"]


@profiles
@on_mock_clock
async def test_an_overdue_line_does_not_fail_the_next_reply(profile):
    async def model(turn):
        if turn.text == "Nope.":
            await turn.fail("Nope.", log="absent")
        await log_failure(turn, "Nope.")
        await turn.say("Fine.")

    async with simulate(Errors(), agent=Kernel(model=model, profile=profile)) as editor:
        await editor.prompt("Nope.")
        reply = await editor.prompt("Fine.")
        assert (reply.text, reply.stop_reason) == ("Fine.", "end_turn")


def test_recognise():
    assert recognise(FAILURES["quota"]).to_error().detail("kind") == "quota"
    assert recognise("Hello.") is None
