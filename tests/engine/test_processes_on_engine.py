"""A dev server on the real engine, with every fix installed."""

import os
import socket
import sys

import psutil
import pytest
import trio

from tests.engine.model import call_mcp_tool

SERVER = """
import os, socket
listener = socket.create_server(("127.0.0.1", 0))
with open("address", "w") as pipe:
    print(os.getpid(), listener.getsockname()[1], file=pipe)
while True:
    listener.accept()[0].sendall(b"alive")
"""


@pytest.mark.parametrize("version", ["0.1.22"])
async def test_it_outlives_a_message_and_a_stop_but_not_agyproxy(rig, model):
    (rig.workspace / "server.py").write_text(SERVER)
    os.mkfifo(rig.workspace / "address")
    command = f"{sys.executable} server.py"
    model.script(call_mcp_tool("processes", "start", command=command, wait=0), "It is up.")
    model.script(call_mcp_tool("processes", "read", id=1, wait=0), "It is blue.")
    model.script(call_mcp_tool("processes", "start", command="true"), "Never said.")
    async with rig.proxied() as editor:
        session = await editor.new_session()
        assert (await editor.prompt(session, "Start the server.")).result[
            "stopReason"
        ] == "end_turn"
        assert "dev server" in model.requests[0].system
        assert "Process 1 is running" in model.requests[-1].text
        pid, port = map(int, (await trio.Path(rig.workspace / "address").read_text()).split())
        assert "It is blue." in (await editor.prompt(session, "Make the button blue.")).text
        assert "Process 1 is running" in model.requests[-1].text

        editor.permission, seen = lambda params: None, len(editor.frames)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(editor.prompt, session, "Start another.")
            await editor.frame(lambda f: f.get("method") == "session/request_permission", seen)
            await editor.cancel(session)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            assert connection.recv(5) == b"alive"

        server = psutil.Process(pid)
        editor.process.kill()
        await trio.to_thread.run_sync(server.wait, 5)
