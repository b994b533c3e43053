import contextlib

import apsw
import pytest
import trio

from agyproxy.antigravity import conversations_dir
from agyproxy.antigravity.conversation.reader import open_reader
from agyproxy.antigravity.conversation.steps import StepType
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, on_mock_clock, simulate
from antigravity_fix_sqlite import SqliteFix, repair
from antigravity_fix_sqlite.backups import backups_dir

BROKEN = "iVBORw0KGgphY3AyYXBpIHByb2JlOiBub3QgYSB2YWxpZCBpbWFnZSBib2R5"
REFUSAL = "Unable to process input image."


@pytest.fixture
def kernel(scratch_home):
    return lambda **options: Kernel(home=scratch_home / ".gemini", **options)


def with_image(text, data=BROKEN):
    return [
        {"type": "text", "text": text},
        {"type": "image", "mimeType": "image/png", "data": data},
    ]


def database(editor):
    return conversations_dir() / f"{editor.session_id}.db"


def told(editor):
    return "\n".join(editor.seen().notices)


def prompts(path):
    with open_reader(path) as reader:
        rows = [step.idx for step in reader.steps()]
        assert rows == list(range(len(rows)))
        return [step.text for step in reader.steps(type=StepType.USER)]


def failing(*failures):
    """A model that fails in these ways, one for each prompt, and then answers."""
    left = list(failures)

    async def model(turn):
        words, code = left.pop(0) if left else ("", 0)
        await (turn.fail(words, code=code) if code else turn.say("Fine."))

    return model


@on_mock_clock
async def test_problem(kernel):
    async with simulate(agent=kernel()) as editor:
        await editor.prompt(with_image("Look."))
        assert REFUSAL in (await editor.prompt("READY")).text


@pytest.mark.parametrize("log", ["before", "after", "absent"])
@pytest.mark.parametrize("everything", [False, True])
@on_mock_clock
async def test_solution(kernel, everything, log):
    fixes = Settings.gather().middleware() if everything else [SqliteFix()]
    async with simulate(*fixes, agent=kernel(error_log=log)) as editor:
        await editor.prompt(with_image("Earlier.", "AAAA"))
        await editor.prompt(with_image("Look."))
        reply = await editor.prompt("READY")
        assert reply.result["stopReason"] == "end_turn"
        assert 'Taken out of the conversation: "Look." (image/png)' in told(editor)
        assert reply.text == "READY"
        assert (await editor.prompt("Next.")).text == "Next."
        assert prompts(database(editor)) == ["Earlier.", "READY", "Next."]
    [backup] = backups_dir().glob("*.db")
    assert prompts(backup) == ["Earlier.", "Look.", "READY"]


@on_mock_clock
async def test_a_session_that_broke_earlier_keeps_its_other_prompts(kernel):
    async with simulate(agent=kernel()) as editor:
        for prompt in "Earlier.", with_image("Look."), "Hello?", with_image("Again."), "Well?":
            await editor.prompt(prompt)
        session, path = editor.session_id, database(editor)
    async with simulate(SqliteFix(), agent=kernel()) as editor:
        await editor.load(session)
        assert (await editor.prompt("READY", session)).text.endswith("READY")
    assert prompts(path) == ["Earlier.", "Hello?", "Well?", "READY"]


@on_mock_clock
async def test_the_same_image_again_fails_once_and_is_taken_out_in_its_turn(kernel):
    async with simulate(SqliteFix(), agent=kernel()) as editor:
        await editor.prompt(with_image("Look."))
        assert (await editor.prompt(with_image("Again."))).text.count(REFUSAL) == 1
        assert (await editor.prompt("READY")).text.endswith("READY")
        assert prompts(database(editor)) == ["READY"]


@on_mock_clock
async def test_any_wording_and_changing_figures(kernel):
    model = failing(("Bild 17 ist zu groß.", 400), ("Bild 18 ist zu groß.", 400))
    async with simulate(SqliteFix(), agent=kernel(model=model)) as editor:
        await editor.prompt(with_image("Look.", "AAAA"))
        assert (await editor.prompt("Next.")).text.endswith("Fine.")
        assert prompts(database(editor)) == ["Next."]


@on_mock_clock
async def test_an_attachment_that_was_not_the_cause_is_put_back_for_good(kernel):
    model = failing(*[("API key not valid.", 400)] * 4)
    async with simulate(SqliteFix(), agent=kernel(model=model)) as editor:
        for prompt in with_image("Look.", "AAAA"), "Two.", "Three.":
            assert "API key not valid." in (await editor.prompt(prompt)).text
        assert (await editor.prompt("Four.")).text == "Fine."
        assert "back in the conversation" in told(editor)
        assert prompts(database(editor)) == ["Look.", "Two.", "Three.", "Four."]
        assert len(editor.agent.starts) == 3


@pytest.mark.parametrize("cancel", [False, True])
@on_mock_clock
async def test_the_restart_waits_for_other_sessions(kernel, cancel):
    async with simulate(SqliteFix(), agent=kernel()) as editor:
        session, path = editor.session_id, database(editor)
        await editor.prompt(with_image("Look."))
        await editor.new_session()
        other = editor.prompt("sleep 100")
        reply = editor.prompt("READY", session)
        await trio.sleep(50)
        assert "other sessions' turns" in "".join(reply.notices)
        if cancel:
            editor.cancel(session)
        assert (await other).text == "Awake."
        assert (await reply).result["stopReason"] == ("cancelled" if cancel else "end_turn")
    assert prompts(path) == (["Look.", "READY"] if cancel else ["READY"])


@on_mock_clock
async def test_a_database_that_is_open_elsewhere_is_left_and_the_user_told(kernel, monkeypatch):
    monkeypatch.setattr(repair, "BUSY_SECONDS", 0)
    async with simulate(SqliteFix(), agent=kernel()) as editor:
        await editor.prompt(with_image("Look."))
        with contextlib.closing(apsw.Connection(str(database(editor)))) as other:
            other.execute("SELECT count(*) FROM steps").fetchall()
            assert REFUSAL in (await editor.prompt("READY")).text
        assert "another program has its database open" in told(editor)
        assert prompts(database(editor))[0] == "Look."


@pytest.mark.parametrize(
    ("first", "failures"),
    [
        ("No attachment.", [("Bad.", 400)] * 2),
        (with_image("Another error.", "AAAA"), [("Bad.", 400), ("Worse.", 400)]),
        (with_image("No fault of the request.", "AAAA"), [("Down.", 503)] * 2),
        (with_image("Answered.", "AAAA"), [("", 0), ("Bad.", 400), ("Bad.", 400)]),
        (with_image("Output since.", "AAAA"), [("Bad.", 400), ("", 0), ("Bad.", 400)]),
    ],
)
@on_mock_clock
async def test_left_alone(kernel, first, failures):
    async with simulate(SqliteFix(), agent=kernel(model=failing(*failures))) as editor:
        for prompt in first, "Two.", "Three.":
            await editor.prompt(prompt)
        assert len(prompts(database(editor))) == 3
        assert not list(editor.traffic.made_or_changed())
        assert len(editor.agent.starts) == 1
