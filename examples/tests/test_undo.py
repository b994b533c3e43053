import os
import shutil
import subprocess

import pytest
import trio

from agyproxy.testing import Kernel, on_mock_clock, simulate
from examples.undo import Undo

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(*arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    return subprocess.check_output(["git", *identity, *arguments])


def write(files):
    for name, data in files.items():
        if data is None:
            os.remove(name)
        else:
            with open(name, "wb") as file:
                file.write(data)


def files(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git("init", "-q")
    write({"a": b"a\n", "b": b"b\n", ".gitignore": b".env\n", ".env": b"KEY=1\n"})
    return tmp_path


def editing(work, *turns):
    """Each turn writes these files, and then ends as its prompt says."""
    left = list(turns)

    async def model(turn):
        write(left.pop(0))
        if turn.text == "fail":
            await turn.fail("quota")
        await turn.stall(60)
        await turn.say("Done.")

    return simulate(Undo(), installed=True, agent=Kernel(model=model), cwd=work)


@on_mock_clock
async def test_turns_are_undone_one_by_one_and_git_is_left_as_it_was(work):
    git("add", ".")
    git("commit", "-qm", "First")
    write({"a": b"stashed\n"})
    git("stash", "-q")
    write({"a": b"staged\n"})
    git("add", "a")
    write({"a": b"unstaged\r\nno end", "notes": b"caf\xe9 \n"})
    start, own = files(work), (git("show-ref", "--head"), files(work / ".git"))
    first = {"a": b"1\n", "b": None, "notes": b"\0\xff", "né [w]": b"new"}
    async with editing(work, first, {"a": b"2\n"}, {}) as editor:
        await editor.prompt("go")
        middle = files(work)
        assert (await editor.prompt("fail")).error
        await editor.prompt("only talk")
        assert "Undone" in (await editor.prompt("/undo")).text
        assert files(work) == middle
        await editor.prompt("/undo")
        assert files(work) == start
        assert "nothing to undo" in (await editor.prompt("/undo")).text
    assert (git("show-ref", "--head"), files(work / ".git")) == own


@on_mock_clock
async def test_the_users_later_edits_stay(work):
    start = files(work)
    async with editing(work, {"a": b"1\n", "b": b"1\n", "new": b"1\n"}) as editor:
        await editor.prompt("go")
        mine = {"b": b"1\nmine\n", "new": b"mine\n", "other": b"mine\n"}
        write(mine)
        reply = await editor.prompt("/undo")
    assert files(work) == start | mine
    assert "Kept `b`" in reply.text
    assert git("show", reply.text.split("--source=")[1].split()[0] + ":a") == b"1\n"


@on_mock_clock
async def test_a_change_of_what_is_ignored_loses_no_file(work):
    start = files(work)
    async with editing(work, {".gitignore": b"a\n", "a": b"1\n"}) as editor:
        reply = editor.prompt("go")
        await trio.sleep(30)
        assert "running" in (await editor.prompt("/undo")).error["message"]
        editor.cancel()
        await reply
        await editor.prompt("/undo")
    assert files(work) == start


@on_mock_clock
async def test_without_a_snapshot_the_turn_goes_on(tmp_path):
    async with simulate(Undo(), installed=True, cwd=tmp_path) as editor:
        reply = await editor.prompt("say hello")
        assert (reply.text, reply.notices) == ("hello", [])
        (tmp_path / ".git").write_text("broken")
        reply = await editor.prompt("say hello")
        assert reply.stop_reason == "end_turn"
        assert "can't be undone" in reply.notices[0]
