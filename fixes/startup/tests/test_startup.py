import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agyproxy import Launch, RpcError
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_startup import Startup
from antigravity_fix_startup.demo import linked_install


@on_mock_clock
async def test_problem(tmp_path):
    kernel = Kernel(check_harness=True)
    async with simulate(agent=kernel, launch=linked_install(tmp_path), start=False) as editor:
        assert (await editor.request("initialize", {"protocolVersion": 2}))["protocolVersion"] == 2
        with pytest.raises(RpcError, match="Internal error"):
            await editor.new_session()


@on_mock_clock
async def test_the_harness_is_found_beside_the_real_file(tmp_path):
    kernel = Kernel(check_harness=True)
    async with simulate(Startup(), agent=kernel, launch=linked_install(tmp_path)) as editor:
        assert (await editor.prompt("hi")).text == "hi"
    harness = kernel.starts[0].env["ANTIGRAVITY_HARNESS_PATH"]
    assert harness == str(tmp_path.resolve() / "opt/localharness_external")


@on_mock_clock
async def test_the_users_own_harness_wins(tmp_path):
    launch = linked_install(tmp_path).with_env(ANTIGRAVITY_HARNESS_PATH="/mine")
    async with simulate(Startup(), launch=launch) as editor:
        assert editor.agent.starts[0].env["ANTIGRAVITY_HARNESS_PATH"] == "/mine"


@on_mock_clock
async def test_a_missing_harness_is_explained_and_not_borrowed_from_elsewhere(tmp_path):
    (tmp_path / "localharness_external").touch()
    launch = Launch((str(tmp_path / "bin/agy_acp_server.par"),), {"PATH": str(tmp_path)})
    kernel = Kernel(check_harness=True)
    async with simulate(Startup(), agent=kernel, launch=launch, start=False) as editor:
        await editor.initialize()
        with pytest.raises(RpcError, match="agyproxy kernel install"):
            await editor.new_session()


@on_mock_clock
async def test_the_handshake_tells_the_truth_and_wakes_the_fixes():
    async with simulate(fix := Startup(), start=False) as editor:
        result = await editor.request("initialize", {"protocolVersion": 2})
        assert result["protocolVersion"] == 1
        assert result["agentCapabilities"]["sessionCapabilities"]["close"] == {}
        assert fix in editor.proxy.active
        await editor.new_session()
        assert await editor.close_session() == {}


@pytest.mark.parametrize(
    ("failure", "words"),
    [("avx", "needs a processor with AVX"), ("group", "with `--uid=`"), ("flag", "Linux only")],
)
@on_mock_clock
async def test_a_failed_start_is_explained(failure, words):
    async with simulate(Startup(), agent=Kernel(start_failure=failure), start=False) as editor:
        with pytest.raises(RpcError, match=words):
            await editor.initialize()


@on_mock_clock
async def test_a_missing_ca_file_is_explained_and_other_failures_are_not():
    async with simulate(Startup()) as editor:
        assert "SSL_CERT_FILE" in (await editor.prompt("fail certificate")).notices[0]
        assert (await editor.prompt("fail model")).notices == []
        assert "SSL_CERT_FILE" in (await editor.prompt("error tls: x509: no root")).notices[0]
        assert (await editor.prompt("say x509: no root")).notices == []


@on_mock_clock
async def test_only_our_own_launches_unpacked_folders_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Startup, "leaks_temp_files", True)
    dead = subprocess.check_output([sys.executable, "-c", "import os; print(os.getpid())"])  # noqa: ASYNC221
    killed = tmp_path / f"agyproxy-kernel/{int(dead)}-x/_MEI1"
    kept = [tmp_path / "_MEI2", tmp_path / f"agyproxy-kernel/{os.getppid()}-x/_MEI3"]
    for folder in (killed, *kept):
        folder.mkdir(parents=True)

    async with simulate(Startup()) as editor:
        temp = Path(editor.agent.starts[0].env["TEMP"])
        (temp / "_MEI4").mkdir()
        (temp / "report.txt").touch()
        await editor.idle()

    assert os.listdir(temp) == ["report.txt"]
    assert not killed.parent.exists()
    assert all(map(os.path.exists, kept))


@on_mock_clock
async def test_other_agents_are_left_alone():
    agent, launch = ScriptedAgent(), Launch(("other-agent",))
    agent.results["initialize"]["protocolVersion"] = 2
    async with simulate(Startup(), agent=agent, launch=launch) as editor:
        assert editor.handshake == agent.results["initialize"]
        reply = editor.prompt("hi")
        await agent.next("session/prompt")
        agent.crash(-4)
        assert (await reply).error["message"] == "The agent was killed by SIGILL."
