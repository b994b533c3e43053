import pytest

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_logs import Logs

GLOG = "0904 12:03:12.535072 8367415680 main.py:80] "
ENGINE = "harness stderr: ERROR: logging before google.Init: "


async def log_of(*middleware, line=None, telemetry=True):
    async def model(turn):
        await turn.say("the secret")
        if line:
            await turn.stderr(line)

    async with simulate(*middleware, agent=Kernel(model=model, telemetry=telemetry)) as editor:
        await editor.prompt("hi")
    return editor.log


@on_mock_clock
async def test_problem():
    assert any("the secret" in line for line in await log_of())


@on_mock_clock
async def test_a_kernel_without_telemetry_still_logs_routine_lines():
    assert await log_of(telemetry=False)
    assert await log_of(Logs(), telemetry=False) == []


@pytest.mark.parametrize(
    "line",
    [
        f"I{GLOG}Starting",
        f'E{GLOG}RAW WS MSG: {{"text": "ERROR: Traceback"}}',
        'DEBUG:root:RAW WS MSG: {"stepUpdate": {}}',
        '2026-09-04 12:03:12 INFO RAW WS MSG: {"stepUpdate": {}}',
        f"INFO:root:{ENGINE}I{GLOG}Installing",
        "INFO:root:harness stderr: Stdin closed, cleaning up...",
        "INFO:httpx:HTTP Request: POST",
    ],
)
@on_mock_clock
async def test_noise_stays_out(line):
    assert await log_of(Logs(), line=line) == []


@pytest.mark.parametrize(
    "line",
    [
        f"E{GLOG}Disk full",
        f"W{GLOG}Encountered retryable api error. retrying in 2s",
        f"F{GLOG}Check failed",
        f"I{GLOG}{ENGINE}E{GLOG}could not find doneCh for checkpoint",
        "INFO:root:harness stderr: panic: runtime error",
        "Traceback (most recent call last):",
        f"I{GLOG}Open the following link to authenticate the ACP server: https://example.test/",
    ],
)
@on_mock_clock
async def test_errors_and_the_sign_in_link_get_through(line):
    assert await log_of(Logs(), line=line) == [line]


@on_mock_clock
async def test_trace_restores_everything():
    assert len(await log_of(Logs.configured(trace=True))) == len(await log_of())


@on_mock_clock
async def test_a_crash_report_holds_no_conversation():
    async with simulate(Logs(), agent=Kernel(telemetry=True)) as editor:
        error = (await editor.prompt("say the secret;;crash")).error
        assert "RuntimeError" in error["message"]
        assert "secret" not in error["message"]


@on_mock_clock
async def test_other_agents_are_left_alone():
    async with simulate(Logs(), agent=(agent := ScriptedAgent())) as editor:
        agent.crash(0, f"I{GLOG}Bye")
        await editor.until(lambda: editor.log)
        assert editor.log == [f"I{GLOG}Bye"]
