import contextlib

import apsw
import pytest

from agyproxy import Launch
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_sqlite import SqliteFix, conversations_dir, ledger
from antigravity_fix_sqlite import repair as repair_module
from antigravity_fix_sqlite.backups import backups_dir
from tests.engine.samples import SESSION, change, contents, install


@pytest.fixture
def kernel(scratch_home):
    return Kernel(home=scratch_home / ".gemini")


@on_mock_clock
async def test_problem_every_prompt_fails_after_a_crash_during_compaction(kernel):
    async with simulate(agent=kernel) as editor:
        assert (await editor.prompt("crash checkpoint")).error
        assert "could not find doneCh for checkpoint" in (await editor.prompt("Hello.")).text


@on_mock_clock
async def test_solution_the_session_is_repaired_while_it_is_restored(kernel):
    async with simulate(SqliteFix(), agent=kernel) as editor:
        assert (await editor.prompt("crash checkpoint")).error
        assert (await editor.prompt("Hello.")).text == "Hello."
        assert any("Repaired an interrupted compaction" in text for text in editor.seen().notices)


@pytest.mark.parametrize("method", ["load", "resume"])
@on_mock_clock
async def test_solution_before_a_load_or_resume(kernel, method):
    install("orphan-checkpoint")
    async with simulate(SqliteFix(), agent=kernel) as editor:
        [notice] = (await getattr(editor, method)(SESSION)).notices
        [backup] = backups_dir().iterdir()
        assert notice == f"Repaired an interrupted compaction in this session.\nBackup: {backup}"
        assert (await editor.prompt("Hello.")).text == "Hello."


@on_mock_clock
async def test_the_folder_is_the_one_that_the_kernel_is_launched_with(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("GEMINI_HOME", str(tmp_path))
        install("orphan-checkpoint")
    launch = Launch(("kernel",), {"GEMINI_HOME": str(tmp_path)})
    async with simulate(SqliteFix(), agent=Kernel(home=tmp_path), launch=launch) as editor:
        await editor.resume(SESSION)
        assert (await editor.prompt("Hello.")).text == "Hello."


@on_mock_clock
async def test_the_user_is_told_of_a_skipped_repair(kernel, monkeypatch):
    monkeypatch.setattr(repair_module, "BUSY_SECONDS", 0)
    path = install("orphan-checkpoint")
    before = contents(path)
    with contextlib.closing(apsw.Connection(str(path))) as other:
        other.execute("SELECT 1 FROM steps").fetchall()
        async with simulate(SqliteFix(), agent=kernel) as editor:
            replay = await editor.load(SESSION)
    [notice] = replay.notices
    assert "skipped: another program has its database open" in notice
    assert len(replay.user_messages) == 5
    assert contents(path) == before


@pytest.mark.parametrize("damaged", [True, False], ids=["damaged", "unknown"])
@on_mock_clock
async def test_a_database_that_cannot_be_read_is_left_alone_and_still_loads(damaged):
    path = install("orphan-checkpoint")
    change(path, "ALTER TABLE steps RENAME COLUMN step_payload TO novelty")
    if damaged:
        path.write_bytes(b"junk" * 2000)
    before = path.read_bytes()
    async with simulate(SqliteFix(), agent=ScriptedAgent("antigravity-acp")) as editor:
        assert len((await editor.load(SESSION)).notices) == damaged
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "session_id"),
    [("another", SESSION), ("antigravity-acp", f"../conversations/{SESSION}")],
)
@on_mock_clock
async def test_left_alone_other_agents_and_ids_that_are_paths(name, session_id):
    path = install("orphan-checkpoint")
    before = path.read_bytes()
    async with simulate(SqliteFix(), agent=ScriptedAgent(name)) as editor:
        assert (await editor.load(session_id)).updates == []
    assert path.read_bytes() == before


@on_mock_clock
async def test_left_alone_a_healthy_session(kernel):
    async with simulate(SqliteFix(), agent=kernel) as editor:
        await editor.prompt("compact;;say Done.")
        assert (await editor.load()).notices == []
    assert not backups_dir().exists()


@on_mock_clock
async def test_only_sessions_created_here_are_noted_as_ours(kernel):
    theirs = install("chat")
    async with simulate(SqliteFix(), agent=kernel) as editor:
        ours = conversations_dir() / f"{editor.session_id}.db"
        await editor.load()
        await editor.load(SESSION)
    assert (len(ledger.uses(ours)), ledger.uses(theirs)) == (2, [])


@on_mock_clock
async def test_a_state_folder_that_cannot_be_written_stops_no_session(kernel, scratch_home):
    (scratch_home / ".local").touch()
    async with simulate(SqliteFix(), agent=kernel) as editor:
        assert (await editor.prompt("Hello.")).text == "Hello."
