"""However agyproxy ends, none of its processes is left five seconds later."""

import json
import os
import signal
import sys

import psutil
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from agyproxy.testing import AGYPROXY, Kernel, on_mock_clock, simulate, spawned
from tests.guarantees.strategies import seeds

# It reads nothing, ignores SIGTERM, and has a child and a daemon that do the same.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
elif not os.fork():
    os.setsid()
os.write(1, b'{"jsonrpc": "2.0", "method": "_x/pid", "params": %d}\\n' % os.getpid())
time.sleep(120)
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can adopt a daemon")


@given(
    seed=seeds,
    prompt=st.sampled_from(["hi", "sleep", "deaf", "freeze", "ask Which? | a | b", "crash"]),
    delay=st.floats(0, 2),
)
@on_mock_clock
async def test_a_hang_up_ends_any_agent_in_time(seed, prompt, delay):
    async with simulate(agent=(kernel := Kernel(ignore_eof=True))) as editor:
        editor.permission = None
        editor.prompt(prompt)
        await trio.sleep(delay)
        hung_up = trio.current_time()
    # A real process gets one more second between SIGTERM and SIGKILL.
    assert trio.current_time() - hung_up < 4
    assert all(start.status is not None for start in kernel.starts)


async def stubborn_tree(editor):
    pids = [(await editor.next("_x/pid"))["params"] for _ in range(3)]
    tree = psutil.Process(editor.process.pid).children(recursive=True)
    assert set(pids) <= {process.pid for process in tree}
    return tree


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def all_end(processes):
    for process in processes:
        if running(process):
            try:
                descriptor = os.pidfd_open(process.pid)
            except ProcessLookupError:
                continue
            await trio.lowlevel.wait_readable(descriptor)
            os.close(descriptor)


def stubborn_proxy():
    command = (*AGYPROXY, "--only", "", "--", sys.executable, "-c", STUBBORN)
    return spawned(*command, start=False, start_new_session=True)


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="waits on process descriptors")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGINT", "SIGHUP"])
async def test_a_signal_to_the_group_leaves_nothing(name):
    async with stubborn_proxy() as editor:
        tree = await stubborn_tree(editor)
        os.killpg(editor.process.pid, getattr(signal, name))
        await all_end(tree)
    assert not any("Traceback" in line for line in editor.log)


@linux_only
@pytest.mark.parametrize("backed_up", [False, True])
async def test_the_end_of_input_leaves_nothing_even_while_we_are_not_reading(backed_up):
    async with stubborn_proxy() as editor:
        tree = await stubborn_tree(editor)
        if backed_up:
            note = {"jsonrpc": "2.0", "method": "_x/big", "params": "x" * 2_000_000}
            await editor.process.stdin.send_all(json.dumps(note).encode() + b"\n")
    assert editor.process.returncode == 0
    assert not any(map(running, tree))


@linux_only
async def test_the_old_tree_is_gone_before_a_new_agent_starts():
    async with stubborn_proxy() as editor:
        tree = await stubborn_tree(editor)
        (keeper,) = psutil.Process(editor.process.pid).children()
        agent = min(keeper.children(), key=lambda process: process.pid)
        agent.kill()
        await editor.until(lambda: any("SIGKILL" in line for line in editor.log))
        editor.start("_x/wake")
        await editor.next("_x/pid")
        assert not any(map(running, tree))
        editor.process.terminate()
