import ast
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import agyproxy.testing.kernel

COMMAND = [sys.executable, "-m", "agyproxy.testing.kernel", "--uid="]
INITIALIZE = {"jsonrpc": "2.0", "id": 7, "method": "initialize", "params": {"protocolVersion": 1}}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and socket pairs")


def test_it_imports_nothing_of_the_proxy():
    for file in Path(agyproxy.testing.kernel.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not ast.unparse(node).split()[1].startswith(("agyproxy", "..")), file


def test_version():
    output = subprocess.check_output([*COMMAND, "--profile", "1.2.1", "--version"])
    assert b"Build label: 1.2.1" in output


def test_files_and_no_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    new = {"id": 8, "method": "session/new", "params": {"cwd": "/", "mcpServers": []}}
    (tmp_path / "in").write_text(f"{json.dumps(INITIALIZE)}\njunk\n{json.dumps(new)}\n")
    with open(tmp_path / "in") as stdin, open(tmp_path / "out", "w") as stdout:
        subprocess.run(COMMAND, stdin=stdin, stdout=stdout, check=True)
    session = json.loads((tmp_path / "out").read_text().splitlines()[-1])["result"]["sessionId"]
    assert list(tmp_path.glob(f"agyproxy-simulated-kernel*/*/conversations/{session}.db"))


@posix
def test_playing_over_a_socket(tmp_path):
    lines = [("client", INITIALIZE | {"id": 1}), ("agent", {"id": 1, "result": "recorded"})]
    recording = tmp_path / "recording.ndjson"
    recording.write_text("\n".join(json.dumps({"t": 0, "from": a, "frame": b}) for a, b in lines))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(json.dumps(INITIALIZE).encode() + b"\n")
        ours.shutdown(socket.SHUT_WR)
        subprocess.run([*COMMAND, "--play", recording], stdin=theirs, stdout=theirs, check=True)
        assert json.loads(ours.recv(999)) == {"jsonrpc": "2.0", "id": 7, "result": "recorded"}


@posix
async def test_a_session_survives_a_real_kill(peer_class, scratch_home):
    async def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return await trio.lowlevel.open_process(COMMAND, **pipes)

    first = peer_class((process := await start()).stdio)
    await first.open()
    with pytest.raises(EOFError):
        await first.prompt("say Half a sen ;; crash -9")
    assert await process.wait() == -9
    await process.stdio.aclose()

    second = peer_class((process := await start()).stdio)
    await second.open("session/load", first.session)
    assert second.text == "Half a sen"
    await process.stdio.aclose()
    assert await process.wait() == 0
    assert os.listdir(scratch_home) == [".cache"]
