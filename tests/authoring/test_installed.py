"""`simulate(installed=True)`, and real work under the mock clock."""

import logging
import os
import subprocess
import sys
import time

import pytest
import trio

from agyproxy import Middleware, paths
from agyproxy.bus import loading
from agyproxy.testing import Kernel, on_mock_clock, simulate
from antigravity_fix_errors import Errors


def names(editor):
    return [each.name for each in editor.proxy.middleware]


@on_mock_clock
async def test_the_fixes_run_only_when_asked_for():
    async with simulate() as editor:
        assert (await editor.prompt("fail quota")).error is None
    async with simulate(installed=True) as editor:
        assert {each.name for each in loading.installed("agyproxy.middleware")} < {*names(editor)}
        assert (await editor.prompt("fail quota")).error["data"]["kind"] == "quota"
        assert (await editor.prompt("sleep 60")).seconds >= 60


@on_mock_clock
async def test_the_users_settings_are_not_read_and_nothing_is_left(scratch_home, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HANGS_TIME_LIMIT", "nonsense")
    monkeypatch.setenv("AGYPROXY_HOME", str(scratch_home))
    (scratch_home / "config.toml").write_text("not toml")
    before = dict(os.environ)
    async with simulate(installed=True) as editor:
        await editor.set_mode("plan")
        await editor.prompt("say hello")
        state = paths.state_dir()
        assert list(state.iterdir())
    assert not state.parent.exists()
    assert [each.name for each in scratch_home.iterdir()] == ["config.toml"]
    assert os.environ == before


@on_mock_clock
async def test_the_fixes_find_the_kernels_databases(tmp_path):
    async with simulate(installed=True, agent=Kernel("1.2.1", home=tmp_path)) as editor:
        (usage,) = (await editor.prompt("say hello")).of_kind("usage_update")
        assert "estimated" not in str(usage)


@pytest.mark.parametrize("name", ["status", "threads", "processes", "one-writer"])
@on_mock_clock
async def test_middleware_takes_the_place_of_the_fix_of_its_name(name, caplog):
    caplog.set_level(logging.INFO)
    own = type("Own", (Middleware,), {"name": name})()
    async with simulate(own, installed=True) as editor:
        assert [each for each in editor.proxy.middleware if each.name == name] == [own]
        assert (await editor.prompt("say hello")).text == "hello"
    assert f"{name!r} replaces" in caplog.text


@on_mock_clock
async def test_a_class_that_is_installed_under_another_name_runs_once():
    own = Errors()
    own.name = "mine"
    async with simulate(own, installed=True) as editor:
        assert "errors" not in names(editor)


def python(code):
    return [sys.executable, "-I", "-S", "-c", code]


@on_mock_clock
async def test_time_does_not_skip_while_a_child_runs():
    with trio.fail_after(600):
        done = await trio.run_process(python("print(1)"), capture_stdout=True)
        child = await trio.lowlevel.open_process(python("print(2)"), stdout=subprocess.PIPE)
        async with child.stdout:
            assert (done.stdout + await child.stdout.receive_some()).split() == [b"1", b"2"]
    await trio.sleep(24 * 3600)
    assert child.returncode == 0


@on_mock_clock
async def test_a_timeout_ends_a_child():
    with trio.move_on_after(0.05) as scope:
        await trio.run_process(python("import time; time.sleep(3600)"))
    assert scope.cancelled_caught


@on_mock_clock
async def test_time_stands_still_for_a_thread():
    start = trio.current_time()
    with trio.fail_after(1):
        await trio.to_thread.run_sync(time.sleep, 0.01, abandon_on_cancel=True)
    assert trio.current_time() == start
