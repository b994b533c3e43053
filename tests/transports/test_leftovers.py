"""A process that has lost its parent is seen, on each system, if a stop would end it."""

import os
import sys

import pytest
import trio

from agyproxy import Launch
from agyproxy.transports.process import holds_leftovers, spawn_process

# A command starts a server and then leaves, or waits for it.
AGENT = """
import subprocess, sys
def start(code):
    return subprocess.Popen([sys.executable, "-IS", "-c", code], stdout=-1)
server = "subprocess.Popen([sys.executable, '-IS', '-c', 'import time; time.sleep(600)'])"
command = start(f"import subprocess, sys; s = {server}; print(flush=True); {sys.argv[1]}")
command.stdout.readline()
if sys.argv[1] == "pass":
    command.wait()
print(flush=True)
sys.stdin.read()
"""


async def leaves_one(then):
    launch = Launch((sys.executable, "-IS", "-c", AGENT, then), os.environ)
    async with spawn_process(launch) as agent:
        assert await agent.stdio.receive_some()
        return holds_leftovers()


async def test_a_server_counts_once_its_command_has_gone():
    assert not await leaves_one("s.wait()")
    assert await leaves_one("pass")
    assert not holds_leftovers()


@pytest.mark.skipif(sys.platform != "linux", reason="it imitates macOS")
async def test_where_the_keeper_adopts_no_orphans(monkeypatch, tmp_path):
    from agyproxy.transports import _process_posix

    *python, keeper = _process_posix._KEEPER
    source = await trio.Path(keeper).read_text()
    assert "    adopt_orphans()\n" in source
    # Nothing may reap the orphan here, so the keeper must not wait for it to vanish.
    source = source.replace("    adopt_orphans()\n", "").replace("TERMINATE = 1.0", "TERMINATE = 0")
    (copy := tmp_path / "keeper.py").write_text(source)
    monkeypatch.setattr(_process_posix, "_KEEPER", (*python, str(copy)))
    assert await leaves_one("pass")
