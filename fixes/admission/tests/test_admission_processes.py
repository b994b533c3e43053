import contextlib
import random
import select
import socket
import sys
from pathlib import Path

import pytest
import trio

from agyproxy.testing import AGYPROXY, spawned

PROCESSES, SEATS, KILLS = 30, 4, 5
AGENT = (sys.executable, "-I", "-S", Path(__file__).with_name("counted_agent.py"))


def is_running(turn):
    try:
        return bool(turn.recv(1, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return True
    except ConnectionResetError:
        return False


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
async def test_thirty_processes_share_four_seats_while_some_are_killed(scratch_home, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HOME", str(scratch_home))
    monkeypatch.setenv("AGY_ACP_ADMISSION_ENABLED", "1")
    monkeypatch.setenv("AGY_ACP_ADMISSION_MAX_ACTIVE_TURNS", str(SEATS))
    chance = random.Random(0)
    editors, outcomes, killed, all_open = {}, {}, set(), trio.Event()
    #: By process, the turns that have reached an agent; and those that we have not meddled with.
    turns, held = {}, []

    async def take_part(number, port):
        options = ("--only", "admission", "--set", "admission.start_interval=0")
        async with contextlib.AsyncExitStack() as stack:
            async with booting:
                command = (*AGYPROXY, *options, "--", *AGENT, port, number)
                editors[number] = editor = await stack.enter_async_context(spawned(*command))
            if len(editors) == PROCESSES:
                all_open.set()
            await all_open.wait()
            with contextlib.suppress(EOFError):
                outcomes[number] = (await editor.prompt("Go.")).stop_reason

    def kill(number):
        killed.add(number)
        editors[number].process.kill()

    async def next_turn():
        await trio.lowlevel.wait_readable(listener)
        turn = stack.enter_context(listener.accept()[0])
        await trio.lowlevel.wait_readable(turn)
        turns[number := int(turn.recv(9))] = turn
        held.append(number)
        at_once.append(sum(map(is_running, turns.values())))
        assert at_once[-1] <= SEATS

    booting, at_once = trio.CapacityLimiter(4), []
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        async with trio.open_nursery() as nursery:
            for number in range(PROCESSES):
                nursery.start_soon(take_part, number, listener.getsockname()[1])
            fates = ["holder"] * KILLS + ["waiter"] * KILLS + ["none"] * KILLS
            chance.shuffle(fates)
            # A seat is freed only when four turns run and no fifth is at the door.
            while waiting := sorted(set(range(PROCESSES)) - turns.keys() - killed):
                if len(held) < SEATS or select.select([listener], [], [], 0)[0]:
                    await next_turn()
                    continue
                if len(at_once) == SEATS:
                    for number in waiting:
                        await editors[number].until(lambda n=number: editors[n].seen().notices)
                fate = fates.pop() if fates else "none"
                if fate == "waiter":
                    kill(chance.choice(waiting))
                elif fate == "holder":
                    kill(held.pop(chance.randrange(SEATS)))
                else:
                    turns[held.pop(chance.randrange(SEATS))].shutdown(socket.SHUT_RDWR)
            for number in held:
                turns[number].shutdown(socket.SHUT_RDWR)

    assert max(at_once) == SEATS
    assert len(killed) == 2 * KILLS
    assert outcomes == dict.fromkeys(set(range(PROCESSES)) - killed, "end_turn")
