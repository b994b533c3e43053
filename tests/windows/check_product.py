"""The installed `agyproxy.exe`, on Windows or under Wine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from agyproxy.testing import SIMULATED_KERNEL, spawned

EXE = shutil.which("agyproxy")

# Like the real one, it unpacks itself into TEMP, has a child and a grandchild, and outlives stdin.
KERNEL = """
import os, runpy, subprocess, sys, time
depth = int(sys.argv[1]) if sys.argv[1:] else 0
with open(os.path.join(os.environ["PIDS"], str(os.getpid())), "w"):
    pass
if depth < 2:
    child = subprocess.Popen([sys.executable, __file__, str(depth + 1)], stdin=-1, stdout=-1)
    child.stdout.readline()
if depth:
    print(flush=True)
    time.sleep(300)
os.mkdir(os.path.join(os.environ["TEMP"], "_MEI123"))
sys.argv.append("--ignore-eof")
runpy.run_module("agyproxy.testing.kernel", run_name="__main__")
"""


def agyproxy(*arguments):
    done = subprocess.run([EXE, *map(str, arguments)], input=b"", capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


class Install:
    """A kernel in a folder with a space and an accent in its name."""

    def __init__(self, folder):
        self.pids, self.temp = folder / "pids", folder / "temp"
        for each in (self.pids, self.temp):
            each.mkdir(parents=True)
        (folder / "kernel.py").write_text(KERNEL)
        self.program = folder / "agy_acp_server.cmd"
        self.program.write_text(f'@"{sys.executable}" "%~dp0kernel.py"\n')

    def processes(self):
        """The three that have started since the last call."""
        tree = [psutil.Process(int(file.name)) for file in self.pids.iterdir()]
        for process in tree:
            (self.pids / str(process.pid)).unlink()
        assert len(tree) == 3
        return tree

    def unpacked(self):
        return list(self.temp.rglob("_MEI*"))


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    install = Install(tmp_path / "Zoë Smith")
    monkeypatch.setenv("PIDS", str(install.pids))
    for name in ("TEMP", "TMP"):
        monkeypatch.setenv(name, str(install.temp))
    return install


def ended(processes):
    return not any(each.is_running() for each in processes)


async def eventually(condition):
    """Another process's end, or its sweep, has no event that a test could wait on."""
    with trio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.05)


def test_this_is_the_installed_product_on_windows():
    import agyproxy

    assert sys.platform == "win32"
    assert "site-packages" in Path(agyproxy.__file__).parts


def test_the_demo():
    assert "Through agyproxy" in agyproxy("demo")


async def test_a_turn_a_crash_and_the_restored_session(kernel):
    async with spawned(EXE, "--", kernel.program) as editor:
        assert (await editor.prompt("héllo 世界\r\nsecond")).text == "héllo 世界\r\nsecond"
        first = kernel.processes()
        assert "status 3" in (await editor.prompt("crash 3")).error["message"]
        assert json.dumps("héllo 世界")[1:-1] in (await editor.prompt("history")).text
        second = kernel.processes()
        assert ended(first)
        assert len(kernel.unpacked()) == 1
    assert ended(second)
    assert not kernel.unpacked()


async def test_a_kill_ends_the_whole_tree_and_the_next_start_sweeps_up(kernel):
    async with spawned(EXE, "--", kernel.program) as editor:
        tree = kernel.processes()
        editor.process.kill()
        await eventually(lambda: ended(tree))
    [leaked] = kernel.unpacked()
    async with spawned(EXE, "--", kernel.program):
        await eventually(lambda: not leaked.parent.exists())
        assert len(kernel.unpacked()) == 1


async def test_a_second_window_waits_for_the_first_ones_turn_or_its_death():
    command = (EXE, "--", *SIMULATED_KERNEL)
    async with spawned(*command) as a, spawned(*command) as b:
        a.prompt("say A1\nsleep")
        await a.until(lambda: a.seen().text)
        await b.load(a.session_id)
        reply = b.prompt("B1", a.session_id)
        await b.until(lambda: "will be sent" in str(b.received))
        a.process.kill()
        assert (await reply).text == "B1"
        assert (await b.load(a.session_id)).user_messages == ["say A1\nsleep", "B1"]


async def test_setup_registers_a_command_that_runs_from_a_path_with_a_space(kernel):
    settings = Path(os.environ["APPDATA"], "Zed/settings.json")
    settings.parent.mkdir(parents=True)
    settings.write_bytes(b'{\r\n  "theme": "One"\r\n}\r\n')  # noqa: ASYNC240
    agyproxy("setup", "zed", "--yes", "--no-download", "-b", kernel.program)
    saved = json.loads(settings.read_bytes())  # noqa: ASYNC240
    assert saved["theme"] == "One"
    [entry] = saved["agent_servers"].values()
    assert Path(entry["command"]) == Path(EXE)
    assert " " in EXE
    env = os.environ | entry.get("env", {})
    async with spawned(entry["command"], *entry.get("args", []), env=env) as editor:
        assert (await editor.prompt("hi")).text == "hi"


def test_a_title_in_any_script_is_listed_into_a_pipe(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_HOME", str(tmp_path))
    assert agyproxy("ask", "héllo 世界", "--", *SIMULATED_KERNEL).strip() == "héllo 世界"
    assert "héllo 世界" in agyproxy("sessions", "list")
