import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agyproxy import Launch, RpcError
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel._launch import START_FAILURES
from antigravity_fix_startup import Startup, ipv6
from antigravity_fix_startup.demo import linked_install


@on_mock_clock
async def test_problem(tmp_path):
    kernel, launch = Kernel(check_harness=True), linked_install(tmp_path)
    if not os.path.islink(launch.argv[0]):  # noqa: ASYNC240
        pytest.skip("this system makes no symbolic links")
    async with simulate(agent=kernel, launch=launch, start=False) as editor:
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


STACK = "\n    @ 0x55d0 (unknown)" * 30


@pytest.mark.parametrize(
    ("status", "line", "words"),
    [
        (-4, "FATAL ERROR: This binary was compiled with pclmul enabled, but", "with PCLMUL,"),
        (132, "FATAL ERROR: This binary was compiled with sse4.2 enabled, but", "with SSE4.2,"),
        (-4, "FATAL ERROR: This binary was compiled with avx2 enabled, but", "with AVX2,"),
        (-4, "", "an instruction that it doesn't name"),
        (-6, "Check failed: Compile-time page size does not match", "memory page size"),
        (-6, "Check failed: socket(AF_INET6, SOCK_STREAM, 0)", "Turn IPv6 on"),
        (1, "OSError: AF_INET6", r"status 1\.\nIts last"),
    ],
)
@on_mock_clock
async def test_the_logged_cause_is_named_even_above_a_stack_trace(status, line, words, monkeypatch):
    monkeypatch.setitem(START_FAILURES, "other", (status, line + STACK))
    async with simulate(Startup(), agent=Kernel(start_failure="other"), start=False) as editor:
        with pytest.raises(RpcError, match=words):
            await editor.initialize()


@on_mock_clock
async def test_problem_without_ipv6():
    async with simulate(agent=Kernel(start_failure="ipv6"), start=False) as editor:
        with pytest.raises(RpcError, match="loopback6_ok"):
            await editor.initialize()


@pytest.mark.parametrize(
    ("missing", "failure", "flags"),
    [(True, "ipv6", [1, 1]), (False, "ipv6", [0, 1, 1]), (False, None, [0, 0])],
)
@on_mock_clock
async def test_the_ipv6_check_is_off_only_where_it_fails(missing, failure, flags, monkeypatch):
    monkeypatch.setattr(ipv6, "is_missing", lambda: missing)
    async with simulate(Startup(), agent=(kernel := Kernel(start_failure=failure))) as editor:
        await editor.prompt("crash")
        assert (await editor.prompt("hi")).text == "hi"
    flag = "--enforce_kernel_ipv6_support=false"
    assert [start.argv.count(flag) for start in kernel.starts] == flags


@on_mock_clock
async def test_a_502_is_blamed_on_certificates_if_the_log_does(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))

    async def model(turn):
        if "logged" in turn.text:
            await turn.stderr("ssl.SSLError: [SSL: CERTIFICATE_VERIFY_FAILED]", level="E")
        if "502" in turn.text:
            await turn.fail("Agent execution error: Error 502, Message: , Status: 502 Bad Gateway")
        await turn.say("fine")

    async with simulate(Startup(), agent=Kernel(model=model)) as editor:
        assert "SSL_CERT_FILE" in (await editor.prompt("logged 502")).notices[0]
        assert (await editor.prompt("logged")).notices == []
        assert (await editor.prompt("502")).notices == []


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
    kept = [tmp_path / "_MEI2", tmp_path / f"agyproxy-kernel/{os.getpid()}-x/_MEI3"]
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
