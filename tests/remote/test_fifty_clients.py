"""Fifty clients at once, each with a real process as its agent, leave nothing behind."""

import contextlib
import json
import os
import sys

import psutil
import pytest
import trio
import trio.testing
import trio_websocket

from agyproxy.remote.server import Server
from agyproxy.settings import Settings
from tests.remote.rig import TOKEN, connected

CLIENTS = 50
AGENT = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": str(os.getpid()), "stopReason": "end_turn"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def tasks_under(task):
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from tasks_under(child)


def descriptors():
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            yield number, os.fstat(number).st_ino


def census():
    """What exists, not how much: what earlier tests left may go at any time."""
    pids = (each.pid for each in psutil.Process().children(recursive=True))
    return {*pids, *tasks_under(trio.lowlevel.current_root_task()), *descriptors()}


@contextlib.asynccontextmanager
async def through_connect(address):
    async with connected(address) as editor:
        assert (await editor.prompt("hello")).stop_reason == "end_turn"
        yield editor.session_id


@contextlib.asynccontextmanager
async def plainly(address):
    headers = [(b"authorization", f"Bearer {TOKEN}".encode())]
    async with trio_websocket.open_websocket_url(str(address), extra_headers=headers) as websocket:

        async def request(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            await websocket.send_message(json.dumps(message))
            return json.loads(await websocket.get_message())["result"]

        await request("initialize", protocolVersion=1)
        id = (await request("session/new", cwd="/", mcpServers=[]))["sessionId"]
        result = await request("session/prompt", sessionId=id, prompt=[])
        assert result["stopReason"] == "end_turn"
        yield id


@pytest.mark.skipif(sys.platform == "win32", reason="counts descriptors")
async def test_fifty_clients_leave_no_process_task_or_descriptor():
    settings = Settings(command=(sys.executable, "-I", "-S", "-c", AGENT))
    agents, all_there = set(), trio.Event()

    async def visit(client):
        async with client(address) as agent:
            agents.add(int(agent))
            if len(agents) == CLIENTS:
                assert agents <= census()
                all_there.set()
            await all_there.wait()

    async with Server(lambda hello: settings.proxy(), TOKEN).listening("127.0.0.1", 0) as address:
        await trio.testing.wait_all_tasks_blocked()
        before = census()
        with trio.fail_after(200):
            async with trio.open_nursery() as nursery:
                for client in [through_connect, plainly] * (CLIENTS // 2):
                    nursery.start_soon(visit, client)
        with trio.move_on_after(30):
            while census() - before:  # noqa: ASYNC110 - no event says that nothing is left
                await trio.sleep(0.1)
        assert census() - before == set()
