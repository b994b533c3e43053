import contextlib
import os
import shutil
import sys

import pytest
import trio

from agyproxy.antigravity import gemini_home
from agyproxy.testing import (
    AGYPROXY,
    SIMULATED_KERNEL,
    Kernel,
    ScriptedAgent,
    on_mock_clock,
    simulate,
    spawned,
)
from antigravity_fix_cancel import CancelFix
from antigravity_fix_one_writer import OneWriter, claim

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows can't delete an open file")


@contextlib.asynccontextmanager
async def window(*middleware, beside=None):
    kernel = Kernel(home=gemini_home())
    async with simulate(*middleware, agent=kernel, start=not beside) as editor:
        if beside:
            await editor.initialize()
            editor.session_id = beside.session_id
            editor.replay = await editor.load()
        yield editor


async def saved(editor):
    async with window(beside=editor) as reader:
        return reader.replay.user_messages


def writers():
    return gemini_home() / "agyproxy/writers"


@pytest.mark.parametrize(("fix", "kept"), [([], "A1 A2 B2"), ([OneWriter], "A1 B1 B2 A2")])
@on_mock_clock
async def test_two_windows_take_turns(fix, kept):
    async with window(*(each() for each in fix)) as a:
        await a.prompt("A1")
        async with window(*(each() for each in fix), beside=a) as b:
            await b.prompt("B1")
            await b.prompt("B2")
            assert not b.agent.requests("session/resume")
        reply = await a.prompt("A2")
        assert await saved(a) == kept.split()
        assert len(reply.notices) == len(fix)


@on_mock_clock
async def test_a_new_session_that_was_first_used_elsewhere_catches_up():
    async with window(OneWriter()) as a, window(OneWriter(), beside=a) as b:
        await b.prompt("B1")
        await a.prompt("A1")
        assert await saved(a) == ["B1", "A1"]


@on_mock_clock
async def test_prompts_wait_for_the_others_turn_and_can_be_cancelled():
    async with window(OneWriter()) as a:
        await a.set_mode("yolo")
        a.prompt("sleep 100")
        await trio.sleep(1)
        async with window(OneWriter(), beside=a) as b:
            assert "a turn running" in b.seen().notices[0]
            unsent = b.prompt("never")
            await trio.sleep(1)
            b.cancel()
            assert (await unsent).stop_reason == "cancelled"
            reply = await b.prompt("B1")
            assert reply.seconds == pytest.approx(98, abs=0.5)
            assert "will be sent when" in reply.notices[0]
        await a.prompt("A2")
        assert await saved(a) == ["sleep 100", "B1", "A2"]
        assert a.agent.prompts[-1].mode == "yolo"


@on_mock_clock
async def test_a_prompt_can_be_refused_instead():
    async with window(OneWriter()) as a, window(OneWriter.configured(wait=0), beside=a) as b:
        a.prompt("sleep 100")
        await trio.sleep(1)
        assert (await b.prompt("B1")).error["data"]["kind"] == "session_in_use"
        assert not b.agent.prompts


@on_mock_clock
async def test_a_turn_that_ignores_its_cancel_keeps_the_lock_even_after_closing():
    async with window(OneWriter(), CancelFix()) as a, window(OneWriter(), beside=a) as b:
        a.prompt("deaf 20")
        await trio.sleep(1)
        await a.close_session()
        assert (await b.prompt("B1")).seconds > 15


@posix
@on_mock_clock
async def test_deleting_the_files_loses_nothing():
    async with window(OneWriter()) as a, window(OneWriter(), beside=a) as b:
        for editor, text in [(a, "A1"), (b, "B1"), (a, "A2"), (a, "A3"), (b, "B2")]:
            await editor.prompt(text)
            shutil.rmtree(writers())
        assert await saved(a) == ["A1", "B1", "A2", "A3", "B2"]


@on_mock_clock
async def test_without_a_lock_the_user_is_warned_once():
    gemini_home().mkdir()
    (gemini_home() / "agyproxy").touch()
    async with window(OneWriter()) as a:
        assert [(await a.prompt(text)).text for text in "ab"] == ["a", "b"]
        [warning] = a.seen().notices
        assert "one window only" in warning


@on_mock_clock
async def test_one_window_is_left_alone_and_only_old_files_go(monkeypatch):
    async with window(OneWriter()) as a:
        for text in "abc":
            assert (await a.prompt(text)).notices == []
        assert not a.agent.requests("session/resume")
        claim.remove_old(writers())
        assert [file.stat().st_size for file in writers().iterdir()] == [0]
    monkeypatch.setattr(claim, "_SECONDS_KEPT", -10)
    claim.remove_old(writers())
    assert not list(writers().iterdir())


@on_mock_clock
async def test_other_agents_are_left_alone():
    async with simulate(OneWriter(), agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        agent.end_turn(await agent.next("session/prompt"))
        await reply
    assert not gemini_home().exists()


PROXY = (*AGYPROXY, "--only", "one-writer", "--")


async def test_a_killed_writer_frees_the_session_once_its_agent_is_gone(monkeypatch):
    import psutil

    monkeypatch.setenv("GEMINI_HOME", str(gemini_home()))
    async with spawned(*PROXY, *SIMULATED_KERNEL) as a, spawned(*PROXY, *SIMULATED_KERNEL) as b:
        a.prompt("say A1\nsleep")
        await a.until(lambda: a.seen().text)
        await b.load(a.session_id)
        reply = b.prompt("B1", a.session_id)
        await b.until(lambda: "will be sent" in str(b.received))
        agent = psutil.Process(a.process.pid).children(recursive=True)
        a.process.kill()
        assert (await reply).text == "B1"
        if os.name == "posix":
            assert all(not each.is_running() or each.status() == "zombie" for each in agent)
        assert (await b.load(a.session_id)).user_messages == ["say A1\nsleep", "B1"]


async def test_agyproxy_in_front_of_agyproxy_does_not_wait_for_itself():
    async with spawned(*PROXY, *PROXY, *SIMULATED_KERNEL) as editor:
        assert [(await editor.prompt(text)).text for text in "ab"] == ["a", "b"]
        assert not editor.seen().notices
