"""Diffs, images and failures in a replay; the list of threads; deleting one."""

import errno
import io
import tempfile

import pytest

from agyproxy import RpcError
from agyproxy.antigravity import conversations_dir
from agyproxy.antigravity.conversation.files import open_alone
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_history import HistoryFix, listing, spool
from tests.engine.samples import SESSION, install, story

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}


@pytest.fixture
def kernel(scratch_home):
    return Kernel(home=scratch_home / ".gemini")


async def listed(editor):
    return [each["title"] for each in (await editor.request("session/list", {}))["sessions"]]


async def delete(editor, session_id):
    await editor.request("session/delete", {"sessionId": session_id})


@on_mock_clock
async def test_problem(kernel):
    async with simulate(agent=kernel, files={}) as editor:
        assert await listed(editor) == [f"Session {editor.session_id[:8]}"]
        await editor.prompt([{"type": "text", "text": "create a x ;; error"}, IMAGE])
        replay = await editor.load()
        assert (len(replay.user_messages), replay.text) == (1, "Done.")
        assert "content" not in replay.tool_calls[0]
        with pytest.raises(RpcError):
            await delete(editor, editor.session_id)


@on_mock_clock
async def test_a_replay_has_the_images_the_diffs_and_the_failures(kernel):
    async with simulate(HistoryFix(), agent=kernel, files={}) as editor:
        await editor.prompt([{"type": "text", "text": "create a one ;; create a two"}, IMAGE])
        await editor.prompt("error")
        await editor.prompt("Go on.")
        replay = await editor.load()
    assert replay.of_kind("user_message_chunk")[1]["content"] == IMAGE
    diffs = [call["content"][0] for call in replay.tool_calls]
    assert [(each["oldText"], each["newText"]) for each in diffs] == [(None, "one"), ("one", "two")]
    asked, failure, asked_again, _ = story(replay.updates[4:])[-4:]
    assert (asked, asked_again) == ("user: error", "user: Go on.")
    assert "quota is used up: Your prepayment credits are depleted." in failure


@pytest.mark.parametrize("room", [None, 0, 2500])
@on_mock_clock
async def test_a_full_temporary_folder_loses_no_history(kernel, monkeypatch, room):
    class Small(io.BytesIO):
        def write(self, data):
            if self.tell() >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: room - self.tell()])

    def temporary_file(**_):
        if room is None:
            raise FileNotFoundError("No usable temporary directory")
        return Small()

    monkeypatch.setattr(spool, "IN_MEMORY", 1000)
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    texts = [f"Message {number}." for number in range(30)]
    async with simulate(HistoryFix(), agent=kernel) as editor:
        for text in texts:
            await editor.prompt(text)
        replay = await editor.load()
    assert (replay.user_messages, replay.text) == (texts, "".join(texts))


@on_mock_clock
async def test_only_used_threads_are_listed(kernel):
    async with simulate(HistoryFix(), agent=kernel) as editor:
        assert await listed(editor) == []
        await editor.prompt("Hello.")
        await editor.new_session()
        assert await listed(editor) == ["Hello."]


@on_mock_clock
async def test_listing_leaves_no_files_and_reads_a_database_once(monkeypatch):
    path = install("chat")
    agent = ScriptedAgent("antigravity-acp")
    agent.results["session/list"] = {"sessions": [{"sessionId": SESSION, "cwd": "/"}]}
    async with simulate(HistoryFix(), agent=agent) as editor:
        assert await listed(editor) == ["Say hello."]
        assert list(path.parent.iterdir()) == [path]
        with monkeypatch.context() as patch:
            patch.delattr(listing, "open_reader")
            assert await listed(editor) == ["Say hello."]
        install("tools")
        assert await listed(editor) == ["Use the tools."]


@on_mock_clock
async def test_a_deleted_thread_is_gone_and_no_other_is_harmed(kernel):
    async with simulate(HistoryFix(), agent=kernel) as editor:
        assert editor.handshake["agentCapabilities"]["sessionCapabilities"]["delete"] == {}
        doomed, its_turn = editor.session_id, editor.prompt("sleep")
        await editor.new_session()
        other_turn = editor.prompt("sleep 60")
        await editor.idle()
        await delete(editor, doomed)
        assert (its_turn.stop_reason, other_turn.text) == ("cancelled", "Awake.")
        assert not list(conversations_dir().glob(f"{doomed}*"))
        assert await listed(editor) == ["sleep 60"]
        assert (await editor.prompt("Still here.")).text == "Still here."
        await editor.close_session()
        await delete(editor, editor.session_id)
        assert await listed(editor) == []
        for unknown in (doomed, "../settings"):
            await delete(editor, unknown)


@on_mock_clock
async def test_a_thread_that_is_open_elsewhere_is_not_deleted(kernel):
    path = install("chat")
    async with simulate(HistoryFix(), agent=kernel) as editor:
        with open_alone(path), pytest.raises(RpcError, match="open in another window"):
            await delete(editor, SESSION)
        assert path.exists()
        await delete(editor, SESSION)
        assert not path.exists()


@on_mock_clock
async def test_a_failure_is_not_replayed_inside_the_code_block_that_it_cut_short(kernel):
    async def model(turn):
        await turn.say("```py\ndef add(")
        await turn.fail("credits")

    kernel.model = model
    async with simulate(HistoryFix(), agent=kernel) as editor:
        await editor.prompt("Go.")
        assert (await editor.load()).text.startswith("```py\ndef add(\n```\n\n\n> **agyproxy:**")
