import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agyproxy import Launch
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL
from tests.live.checks import CHECKS
from tests.live.judge import CURED, NEEDED, PARTLY_CURED, UNKNOWN, is_ours, judge

#: What each profile is known not to show.
ABSENT = {
    "1.5": {"usage": CURED, "models": CURED, "history": PARTLY_CURED, "questions": PARTLY_CURED},
    "1.2.1": {"ordering": PARTLY_CURED},
}


@pytest.mark.parametrize("fix", CHECKS)
@pytest.mark.parametrize("profile", ABSENT)
async def test_each_check_tells_the_profiles_apart(profile, fix):
    launch = Launch((*SIMULATED_KERNEL, "--profile", profile), os.environ)
    verdict, reason = await judge(fix, launch)
    assert verdict == ABSENT[profile].get(fix, NEEDED), reason


@pytest.mark.parametrize("fix", ["startup", "ordering", "logs", "cancel", "tool-calls"])
async def test_a_check_sees_no_defect_behind_its_fix(fix):
    launch = Launch((*AGYPROXY, "--only", fix, "--", *SIMULATED_KERNEL), os.environ)
    verdict, reason = await judge(fix, launch)
    assert verdict in (CURED, PARTLY_CURED), reason


def live(*arguments):
    command = [sys.executable, "-m", "tests.live", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_the_command_lists_each_chosen_fix():
    report = json.loads(live("--only", "cancel,errors", "--json", "--", *SIMULATED_KERNEL).stdout)
    assert {k: v["verdict"] for k, v in report.items()} == {"cancel": NEEDED, "errors": UNKNOWN}


def test_it_never_signs_in():
    done = live("--only", "cancel", "--", *SIMULATED_KERNEL, "--signed-out")
    assert done.returncode == 1
    assert "not signed in" in done.stderr


@pytest.mark.parametrize(
    "call",
    [
        {"kind": "execute", "rawInput": {"CommandLine": "sleep 2; touch x"}},
        {"kind": "edit", "locations": [{"path": "../probe.txt"}]},
        {"kind": "edit"},
        {"kind": "other"},
    ],
)
def test_nothing_else_is_allowed(call, tmp_path):
    assert not is_ours(call, tmp_path)
