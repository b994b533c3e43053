"""`serve` and `connect` as processes, with every installed fix and with real clients."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agyproxy import paths
from agyproxy.remote.handshake import Address
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned
from tests.remote.rig import TOKEN, relaying

HERE = Path(__file__).parent
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def token(scratch_home, monkeypatch, tmp_path):
    monkeypatch.setenv("AGYPROXY_TOKEN", TOKEN)
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def running(*argv):
    with subprocess.Popen(argv, text=True, **PIPES) as process:
        try:
            process.first_line = process.stdout.readline()
            assert process.first_line, process.stderr.read()
            yield process
        finally:
            process.terminate()
            process.output = "".join(process.communicate())


@contextlib.contextmanager
def serving(*flags):
    with running(*AGYPROXY, "serve", "--port", "0", *flags, "--", *SIMULATED_KERNEL) as server:
        server.url = server.first_line.split()[-1]
        yield server
    assert TOKEN not in server.output
    assert "Traceback" not in server.output


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def assert_gone(processes):
    assert processes
    _, left = psutil.wait_procs(processes, timeout=30)
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture(params=["ws", "wss"])
def server(request, certificates, monkeypatch):
    for variable in ("NODE_EXTRA_CA_CERTS", "AGYPROXY_CA_FILE"):
        monkeypatch.setenv(variable, str(certificates.ca))
    with serving(*(["--cert", certificates.ours] if request.param == "wss" else [])) as server:
        assert server.url.startswith(f"{request.param}://127.0.0.1:")
        yield server


def test_the_sdks_client_has_a_turn_with_a_permission_and_a_cancel(server, node_modules):
    argv = ["node", HERE / "sdk_client.mjs", node_modules, server.url]
    done = subprocess.run(argv, text=True, timeout=120, **PIPES)
    assert done.stderr == ""
    assert json.loads(done.stdout) == {
        "permissions": 1,
        "text": "Done.Waiting.",
        "stops": ["end_turn", "cancelled"],
    }


def test_acpx_has_the_same_through_connect(server, node_modules, scratch_home):
    config = {"agents": {"far": {"argv": [*AGYPROXY, "connect", server.url]}}}
    (scratch_home / ".acpx").mkdir()
    (scratch_home / ".acpx/config.json").write_text(json.dumps(config))
    acpx = [node_modules / ".bin/acpx", "--approve-all", "--format", "json", "--ttl", "60", "far"]

    def run(*arguments):
        done = subprocess.run([*acpx, *arguments], text=True, timeout=120, check=True, **PIPES)
        assert "Error handling" not in done.stderr
        return done.stdout

    run("sessions", "new")
    try:
        output = run("run echo hi")
        for expected in ("session/request_permission", '"Done."', '"stopReason":"end_turn"'):
            assert expected in output
        with running(*acpx, "say Waiting.;;sleep") as waiting:
            assert any('"Waiting."' in line for line in waiting.stdout)
            run("cancel")
            assert '"stopReason":"cancelled"' in waiting.stdout.read()
        agents = descendants(server)
    finally:
        run("sessions", "close")
    assert_gone(agents)


async def test_connect_reaches_the_sdks_server_and_brings_its_own_fixes(node_modules):
    with running("node", HERE / "sdk_server.mjs", node_modules) as server:
        async with (
            relaying(Address("127.0.0.1", int(server.first_line), secure=False)) as relay,
            spawned(*AGYPROXY, "connect", relay.address, "--only", "text") as editor,
        ):
            assert (await editor.prompt(r"a $\to$ b")).text == "a → b"
            reply = editor.prompt("wait")
            await editor.until(lambda: reply.text)
            relay.cut()
            assert "The link was lost" in (await reply).error["message"]
            assert (await editor.prompt("again")).text == "again"


@pytest.mark.skipif(sys.platform == "win32", reason="process groups")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
async def test_the_agent_does_not_wait_for_a_client_that_was_killed(server, name):
    async with spawned(*AGYPROXY, "connect", server.url, start_new_session=True) as editor:
        reply = editor.prompt("say Waiting.;;sleep")
        await editor.until(lambda: reply.text)
        processes = descendants(server) + descendants(editor.process)
        for process in descendants(server):
            assert TOKEN not in str([process.environ(), process.cmdline()])
        os.killpg(editor.process.pid, getattr(signal, name))
    assert_gone(processes)


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
async def test_a_server_with_its_own_token_tells_its_clients_when_it_is_stopped(name, monkeypatch):
    monkeypatch.delenv("AGYPROXY_TOKEN")
    with serving() as server:
        file = paths.state_dir() / "token"
        assert server.stdout.readline() == f"The token is in {file}\n"
        async with spawned(*AGYPROXY, "connect", server.url, "--token-file", file) as editor:
            reply = editor.prompt("say Waiting.;;sleep")
            await editor.until(lambda: reply.text)
            agents = descendants(server)
            server.send_signal(getattr(signal, name))
            assert "The server was shut down." in (await reply).error["message"]
        server.wait()
    assert_gone(agents)
    assert file.read_text().strip() not in server.output + "".join(editor.log)


async def test_the_editor_is_told_why_there_is_no_connection(monkeypatch):
    with serving() as server:
        monkeypatch.setenv("AGYPROXY_TOKEN", "wrong")
        async with spawned(*AGYPROXY, "connect", server.url, start=False) as editor:
            answer = await editor.answer_to(editor.start("initialize", {"protocolVersion": 1}))
        assert "refused the token" in answer["error"]["message"]
        assert editor.process.returncode == 2
        assert descendants(server) == []


async def test_a_hundred_cuts_between_the_two_commands():
    chance, words = random.Random(0), "".join(f"word{n} " for n in range(1000))
    with serving() as server:
        async with (
            relaying(Address.parse(server.url)) as relay,
            spawned(*AGYPROXY, "connect", relay.address) as editor,
        ):
            relay.allowance = lambda: chance.randrange(16_000)
            relay.cut()
            turns = 0
            while relay.cuts < 100 and turns < 100:
                reply = await editor.prompt("stream 1000;;run echo hi")
                assert (reply.text, reply.stop_reason) == (words + "Done.", "end_turn")
                turns += 1
            assert relay.cuts >= 100
            assert len(editor.messages("session/request_permission")) == turns


async def test_no_fix_runs_twice_and_a_local_guard_holds(tmp_path):
    file = tmp_path / "mark.py"
    file.write_text(
        "from agyproxy import AgentMessageChunk, Middleware, on\n"
        "class Mark(Middleware):\n"
        "    @on\n"
        "    def mark(self, chunk: AgentMessageChunk) -> AgentMessageChunk:\n"
        "        return chunk.with_text(chunk.text + '!')\n"
    )
    local = ["--load", file, "--set", "tool-policy.disable=run_command"]
    with serving("--load", file) as server:
        async with spawned(*AGYPROXY, "connect", server.url, *local) as editor:
            assert (await editor.prompt("hello")).text == "hello!"
            reply = await editor.prompt("run echo hi")
            assert (reply.text, reply.tool_calls) == ("Refused.!", [])


def test_setup_saves_where_the_token_is(scratch_home, tmp_path, monkeypatch):
    monkeypatch.setenv("AGYPROXY_TOKEN_FILE", "box.token")
    argv = [*AGYPROXY, "setup", "jetbrains", "--yes", "--remote", "ws://127.0.0.1:8617/acp"]
    subprocess.run(argv, check=True, **PIPES)
    saved = json.loads((scratch_home / ".jetbrains/acp.json").read_text())
    entry = saved["agent_servers"]["agyproxy"]
    assert entry["args"][-2:] == ["connect", "ws://127.0.0.1:8617/acp"]
    assert entry["env"] == {"AGYPROXY_TOKEN_FILE": str(tmp_path / "box.token")}
