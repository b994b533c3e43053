import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL
from antigravity_fix_usage.quota import Quota, parse_quotas

FOLLOWS_UP = """
from agyproxy import Forward, Middleware, Prompt, PromptResult, on

class FollowsUp(Middleware):
    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        await forward(request)
        return await forward(request.follow_up("Go on."))
"""


def quota(*options, kernel=()):
    command = [*AGYPROXY, "quota", "--only", "sqlite,usage", *options]
    return subprocess.run(
        [*command, "--", *SIMULATED_KERNEL, *kernel], capture_output=True, text=True
    )


def test_parsing():
    report = """### Session Usage
- **Session total:** data not available yet

### Quota Limits\r
- **Gemini Models**\r
  - **Weekly Limit Remaining:** 9.5% remaining (resets Oct 02, 2026, 14:00 UTC)\r
  - **Five Hour Limit Remaining:** 100% remaining
- **Other Models**
  - **Daily Limit Remaining:** 0% remaining (resets in 2 hours)
"""
    reset = datetime(2026, 10, 2, 14, tzinfo=UTC)
    assert parse_quotas(report) == [
        Quota("Gemini Models", "Weekly Limit", 9.5, reset, "Oct 02, 2026, 14:00 UTC"),
        Quota("Gemini Models", "Five Hour Limit", 100, None, None),
        Quota("Other Models", "Daily Limit", 0, None, "in 2 hours"),
    ]
    assert parse_quotas("Agent execution error: 50% of it") == []


def test_the_table_and_no_session_left_behind(scratch_home, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("GEMINI_HOME", str(scratch_home / ".gemini"))
    result = quota()
    assert result.returncode == 0, result.stderr
    row = "Gemini Models Weekly Limit 91% 2026-10-02 14:00 UTC"
    assert result.stdout.splitlines()[1].split() == row.split()
    assert list((scratch_home / ".gemini/antigravity-acp/conversations").iterdir()) == []


def test_json():
    weekly, hourly = json.loads(quota("--json").stdout)["quotas"]
    assert (weekly["remaining_percent"], weekly["resets_at"]) == (91, "2026-10-02T14:00:00+00:00")
    assert (hourly["window"], hourly["resets_at"]) == ("Five Hour Limit", None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--profile", "1.2.1"], "has no /usage command"), (["--signed-out"], "agyproxy login")],
)
def test_a_kernel_that_cannot_answer(flags, message):
    result = quota(kernel=flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_no_fix_can_prompt_the_model(tmp_path):
    (tmp_path / "follows.py").write_text(FOLLOWS_UP)
    result = quota("--load", tmp_path / "follows.py")
    assert "which `quota` never does" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands in for agy")
@pytest.mark.parametrize("channel", ["auto", "cli", "stream-json"])
def test_agy_is_asked_in_its_headless_mode(channel, tmp_path):
    agy = tmp_path / "agy"
    rows = r"Gemini Models\tWeekly Limit Remaining\t91%%\t2026-10-02T14:00:00Z\nOther\tDaily\t0%%\n"
    agy.write_text(f"#!/bin/sh\n[ \"$*\" = '-p /usage' ] && printf '{rows}'\n")
    agy.chmod(0o755)
    command = [*AGYPROXY, "quota", "--json", "--channel", channel, "-b", agy]
    first, second = json.loads(subprocess.check_output(command))["quotas"]
    assert (first["window"], first["remaining_percent"]) == ("Weekly Limit", 91)
    assert first["resets_at"] == "2026-10-02T14:00:00+00:00"
    assert (second["group"], second["resets_at"]) == ("Other", None)
    agy.write_text("#!/bin/sh\necho no: token=abcdef123 >&2; exit 1\n")
    failed = subprocess.run(command, capture_output=True, text=True)
    assert (failed.returncode, "no: token=[masked]" in failed.stderr) == (2, True)
