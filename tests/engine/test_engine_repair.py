"""The `sqlite` fix on databases that the real engine left behind."""

import contextlib

import pytest
import trio

from agyproxy.antigravity.conversation import files
from antigravity_fix_sqlite.repair import repair
from tests.engine.environments import VERSIONS
from tests.engine.model import Reply, Stall
from tests.engine.rig import RpcError
from tests.engine.samples import change

SMALL = ("--compact-at", "20000")
SUMMARY = "<summary>They asked for filler.</summary>"

pytestmark = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture(autouse=True)
def talkative(model):
    def filler(request):
        # Engine 0.1.16 rejects a reply that repeats itself.
        words = " ".join(f"w{len(model.requests)}x{n}" for n in range(900))
        return Reply(f"Answer: {words}", prompt=6000, output=1500)

    model.summary = SUMMARY
    model.always(filler)


async def fill(editor, session):
    with contextlib.suppress(RpcError):
        for n in range(12):
            await editor.prompt(session, f"Filler {n}.")


@contextlib.asynccontextmanager
async def compacting(rig, editor):
    """A session whose engine is in the middle of a compaction."""
    stall = Stall()
    rig.model.summary = Reply(stall)
    session = await editor.new_session()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fill, editor, session)
        with trio.fail_after(60):
            await stall.reached()
        nursery.cancel_scope.cancel()
    # The engine asks the model without waiting for its own row to be saved.
    running = "SELECT 1 FROM steps WHERE step_type = 23 AND status = 2"
    while not change(rig.conversations / f"{session}.db", running):  # noqa: ASYNC110
        await trio.sleep(0.02)
    yield session
    rig.model.summary = SUMMARY
    rig.model.requests.clear()


async def killed_during_compaction(rig):
    async with rig.direct(*SMALL) as editor, compacting(rig, editor) as session:
        await editor.kill()
    return session


def assert_cured(rig, turn):
    assert turn.result["stopReason"] == "end_turn"
    assert "Answer: " in turn.text
    compaction, answer = rig.model.requests
    assert compaction.compaction
    assert compaction.prompts[:2] == ["Filler 0.", "Filler 1."]
    assert SUMMARY in answer.text
    assert "Next." in answer.text


async def test_problem_the_next_prompt_fails_or_forgets(rig, model):
    session = await killed_during_compaction(rig)
    async with rig.proxied("--only", "", flags=SMALL) as editor:
        await editor.resume(session)
        turn = await editor.prompt(session, "Next.")
    if rig.version == "0.1.22":  # It raises no error, but drops old turns unsummarised.
        [request] = model.requests
        assert "Filler 0." not in request.text
    else:
        assert "could not find doneCh for checkpoint" in turn.text
        assert model.requests == []


async def test_solution_when_the_session_is_loaded_later(rig):
    session = await killed_during_compaction(rig)
    async with rig.proxied("--only", "sqlite", flags=SMALL) as editor:
        assert "Repaired an interrupted compaction" in (await editor.load(session)).text
        assert_cured(rig, await editor.prompt(session, "Next."))


async def test_solution_when_the_kernel_is_killed_under_agyproxy(rig):
    async with rig.proxied("--only", "sqlite", flags=SMALL) as editor:
        async with compacting(rig, editor) as session:
            await editor.kill()
        await editor.frame(lambda frame: "error" in frame)
        assert_cured(rig, await editor.prompt(session, "Next."))


async def test_a_running_compaction_is_protected_by_the_engines_lock_alone(rig, monkeypatch):
    monkeypatch.setattr(files, "files_open_elsewhere", set)
    async with rig.direct(*SMALL) as editor, compacting(rig, editor) as session:
        outcome = await trio.to_thread.run_sync(repair, rig.conversations / f"{session}.db")
        await editor.kill()
    assert outcome.skipped == "another program has its database open"


async def test_metadata_that_points_past_the_last_step(rig, model):
    async with rig.direct(*SMALL) as editor:
        await fill(editor, session := await editor.new_session())
    change(rig.conversations / f"{session}.db", "DELETE FROM steps WHERE idx > 3")
    async with rig.direct(*SMALL) as editor:
        await editor.resume(session)
        assert "earliest step index is out of bounds" in (await editor.prompt(session, "A.")).text
    async with rig.proxied("--only", "sqlite", flags=SMALL) as editor:
        await editor.resume(session)
        assert "Answer: " in (await editor.prompt(session, "B.")).text
    assert model.requests[-1].prompts == ["Filler 0.", "Filler 1.", "A.", "B."]
