import contextlib
import json
import subprocess
import time
import uuid
from unittest import mock

import apsw
import pytest
from click.testing import CliRunner

from agyproxy import UserError
from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.files import InUseError
from agyproxy.testing import AGYPROXY
from antigravity_fix_sqlite import conversations_dir, ledger, store
from antigravity_fix_sqlite.backups import backups_dir
from antigravity_fix_sqlite.cli import command
from tests.engine.samples import SESSION, change, install

DAY = 86400


def sessions(*arguments, input=None):
    return CliRunner().invoke(command, arguments, input=input, catch_exceptions=False)


def saved(days_ago, *, ours=True):
    """A session with all its files, last used by a process that has ended since."""
    path = install("chat", uuid.uuid4())
    # The samples' own dates must not count.
    change(path, "UPDATE steps SET step_payload = x'080f20032a040a020801' WHERE idx = 3")
    path.with_suffix(".meta").write_text("{}")
    brain = path.parent.parent / "brain" / path.stem
    brain.mkdir(parents=True)
    (brain / "transcript.jsonl").write_bytes(b"x" * 350_000)
    if ours:
        with mock.patch("time.time", return_value=time.time() - days_ago * DAY):
            ledger.note_created(path)
    return path


def traces(path, home):
    return list(home.rglob(f"{path.stem}*"))


def test_list_through_the_installed_command():
    install("orphan-checkpoint")
    ours = saved(1)
    (conversations_dir() / f"{'0' * 32}.db").write_bytes(b"junk" * 2000)
    (conversations_dir() / "notes.db").touch()
    output = subprocess.check_output([*AGYPROXY, "sessions", "list", "--json"])
    listed = {entry["id"]: entry for entry in json.loads(output)}
    assert listed.keys() == {SESSION, ours.stem, "0" * 32}
    assert listed[SESSION]["title"] == "Filler 0."
    assert listed[SESSION]["problem"] == "an interrupted compaction"
    assert listed["0" * 32]["problem"].startswith("unreadable")
    assert [id for id in listed if listed[id]["created_through_agyproxy"]] == [ours.stem]
    assert listed[ours.stem]["bytes"] > 415_000
    assert "Say hello." in sessions("list").output


async def test_reading_leaves_no_file():
    path = saved(9)
    before = set(conversations_dir().iterdir())
    assert "Say hello." in sessions("list").output
    assert "Nothing needs repair" in sessions("repair").output
    assert "Would delete 1 " in sessions("clean", "--older-than", "1", "--dry-run").output
    assert await Conversation(path).last_step()
    assert set(conversations_dir().iterdir()) == before


def test_a_pipe_gets_one_whole_line_for_each_session(monkeypatch):
    title = "日本語 [b] " * 9 + "end"
    monkeypatch.setattr("antigravity_fix_sqlite.cli.title_of", lambda prompt: title)
    newer, older = saved(1), saved(2)
    lines = sessions("list").output.splitlines()
    assert [line[:8] for line in lines] == [newer.stem[:8], older.stem[:8]]
    assert all(line.endswith(f"{title}  agyproxy") for line in lines)


def test_no_folder_yet():
    assert "no sessions" in sessions("list").output
    assert sessions("repair").output == "Nothing needs repair.\n"


def test_repair():
    install("orphan-checkpoint")
    healthy = saved(1)
    assert sessions("repair", healthy.stem).output == "Nothing needs repair.\n"
    [report] = json.loads(sessions("repair", "--json").output)
    assert (report["id"], report["repaired"]) == (SESSION, "an interrupted compaction")
    assert sessions("repair", SESSION[:8]).output == "Nothing needs repair.\n"
    with pytest.raises(UserError, match="No session"):
        sessions("repair", "../x")
    healthy.write_bytes(b"junk" * 2000)
    result = sessions("repair")
    assert (result.exit_code, "skipped" in result.output) == (1, True)


def test_clean_shows_and_asks_first():
    old = saved(40)
    assert sessions("clean").exit_code == 2
    for arguments, answer in (["--dry-run"], None), ([], "n\n"), ([], ""):
        assert old.stem[:8] in sessions("clean", "--older-than=30", *arguments, input=answer).output
        assert old.exists()
    assert "Deleted 1 session" in sessions("clean", "--older-than=30", input="y\n").output
    assert not old.exists()


def test_clean_by_age_takes_all_of_ours_and_nothing_of_others(scratch_home):
    old, recent, theirs, doubtful = saved(40), saved(20), saved(40, ours=False), saved(40)
    ledger.entry_path(doubtful).write_text("{")
    backups_dir().mkdir()
    (backups_dir() / f"{old.stem}.1.db").touch()
    [entry] = json.loads(sessions("clean", "--older-than=30", "--yes", "--json").stdout)
    assert (entry["id"], entry["deleted"]) == (old.stem, True)
    assert traces(old, scratch_home) == []
    assert all(path.exists() for path in (recent, theirs, doubtful))


def test_clean_by_size_takes_the_oldest_first():
    paths = [saved(days) for days in (3, 1, 4, 2)] + [saved(9, ours=False)]
    sessions("clean", "--max-size=1", "--yes")
    assert [path.exists() for path in paths] == [False, True, False, True, True]


def test_clean_spares_sessions_in_use():
    opened_by_a_proxy, opened_by_an_engine = saved(40), saved(40)
    ledger.note_used(opened_by_a_proxy)
    with contextlib.closing(apsw.Connection(str(opened_by_an_engine))) as engine:
        engine.execute("SELECT 1 FROM steps").fetchall()
        result = sessions("clean", "--max-size=0", "--yes")
    assert (result.exit_code, "in use" in result.stderr) == (1, True)
    assert opened_by_a_proxy.exists()
    assert opened_by_an_engine.with_suffix(".meta").exists()


def test_a_session_that_is_opened_while_the_user_is_asked_is_spared():
    path = saved(40)
    [session] = store.stored_sessions(conversations_dir())
    ledger.note_used(path)
    with pytest.raises(InUseError):
        store.delete(session)
    assert path.exists()


def test_clean_follows_no_link(tmp_path):
    path = saved(40)
    brain = path.parent.parent / "brain" / path.stem
    brain.symlink_to(brain.rename(tmp_path / "elsewhere"))
    sessions("clean", "--older-than=1", "--yes")
    assert not brain.is_symlink()
    assert (tmp_path / "elsewhere/transcript.jsonl").exists()


def test_a_copy_in_another_gemini_home_is_not_ours(monkeypatch, tmp_path):
    path = saved(40)
    monkeypatch.setenv("GEMINI_HOME", str(tmp_path))
    copy = install("chat", path.stem)
    sessions("clean", "--max-size=0", "--yes")
    assert copy.exists()
