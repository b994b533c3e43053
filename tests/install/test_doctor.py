import json
import os
import subprocess
import sys

import pytest

from agyproxy import paths
from agyproxy.antigravity import find
from agyproxy.antigravity.machine import Machine
from agyproxy.antigravity.unpack import unpack
from agyproxy.cli._report import Report
from agyproxy.testing import AGYPROXY
from tests.install.mirror import HARNESS, simulated_kernel_archive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lays out Linux's folders")

FOREIGN = """
from agyproxy import Middleware

class Always(Middleware):
    pass

class Never(Middleware):
    def applies(self):
        return False
"""


@pytest.fixture
def install(tmp_path, scratch_home, monkeypatch):
    monkeypatch.setenv("PATH", str(scratch_home / "bin"))

    def install(*flags):
        (archive := tmp_path / "kernel.zip").write_bytes(simulated_kernel_archive("9.0.0", *flags))
        (folder := find.own_folder("kernel") / "9.0.0").mkdir(parents=True)
        unpack("kernel", archive, folder, Machine({}))
        return folder

    return install


def doctor(*arguments):
    """The exit status, and for each check its lines as `status detail remedy`."""
    command = [*AGYPROXY, "doctor", "--json", "--only", "", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == ""
    assert os.environ["HOME"] not in result.stdout
    report, checks = json.loads(result.stdout), {}
    assert result.returncode == (0 if report["ok"] else 1)
    for row in report["checks"]:
        line = " ".join(filter(None, [row["status"], row["detail"], row["remedy"]]))
        checks[row["check"]] = f"{checks.get(row['check'], '')}\n{line}".strip()
    return result.returncode, checks


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_a_healthy_installation(install, scratch_home, tmp_path):
    install()
    write(scratch_home / ".local/bin/agy", "#!/bin/sh\n")
    entry = {"agents": {"agyproxy": {"argv": [*AGYPROXY, "--set", "x.y=hunter2"]}}}
    write(scratch_home / ".acpx/config.json", json.dumps(entry))
    status, checks = doctor("--load", write(tmp_path / "mine.py", FOREIGN))
    assert status == 0
    assert checks["channel"].startswith("ok kernel: ~/.local/share/agyproxy/programs/kernel/9.0.0")
    assert checks["handshake"].startswith("ok antigravity-acp 1.5.0 answered in ")
    assert all(checks[name].startswith("ok") for name in ("harness", "sign-in", "acpx"))
    assert "setup --channel cli" in checks["other channel"]
    assert "active: always, recovery\nok inactive in this check: never" in checks["fixes"]
    assert "Type /status in your editor" in checks["fixes"]
    assert "hunter2" not in str(checks)


@pytest.mark.parametrize(
    ("flags", "check", "words"),
    [
        (["--signed-out"], "sign-in", "fail Not signed in. Run `agyproxy login`."),
        (["--expired"], "sign-in", "fail The sign-in has expired. Run `agyproxy login`."),
        (["--start-failure", "avx"], "handshake", "fail The agent was killed by SIGILL"),
    ],
)
def test_an_agent_that_does_not_work(install, flags, check, words):
    install(*flags)
    status, checks = doctor()
    assert (status, checks[check][: len(words)]) == (1, words)
    assert "accounts.google.com" not in str(checks)


def test_an_agent_that_never_answers():
    status, checks = doctor("--timeout", 0.2, "--", sys.executable, "-c", "open(0).read()")
    assert status == 1
    assert checks["handshake"].startswith("fail No answer within 0.2 s")


def test_a_missing_harness(install):
    (install() / HARNESS).unlink()
    status, checks = doctor()
    assert status == 1
    assert checks["harness"].endswith("Run `agyproxy kernel install 9.0.0`.")
    assert "localharness" in checks["session"]


def test_bad_settings_and_entries_are_all_reported(install, scratch_home):
    write(paths.config_dir() / "config.toml", "channel = ")
    write(scratch_home / ".config/zed/settings.json", "{]")
    write(scratch_home / ".acpx/config.json", '{"agents": {"agyproxy": {"argv": ["/gone"]}}}')
    write(scratch_home / ".paseo/config.json", "{}")
    status, checks = doctor()
    assert status == 1
    assert checks["settings"].startswith("fail Can't read ~/.config/agyproxy/config.toml")
    assert "line 1, column 2" in checks["zed"]
    assert checks["acpx"].endswith("/gone, which can't be run. Run `agyproxy setup acpx`.")
    assert checks["paseo"].startswith("note No entry")


def test_a_missing_program_fails_unless_the_agent_is_remote(install, scratch_home):
    absent = ("-b", scratch_home / "absent")
    assert doctor(*absent)[0] == 1
    entry = {"agents": {"agyproxy": {"argv": [*AGYPROXY, "connect", "wss://private.invalid"]}}}
    write(scratch_home / ".acpx/config.json", json.dumps(entry))
    status, checks = doctor(*absent)
    assert status == 0
    assert "private.invalid" not in str(checks)


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("at /home/ada/.gemini, not /home/adam", "at ~/.gemini, not /home/adam"),
        ("/mnt/c/Users/ada/x", "/mnt/c/Users/<user>/x"),
        ("as ada.l@example.com.", "as <email>."),
        ("see https://me:pw@host.invalid/a?code=1 now", "see https://host.invalid/a?... now"),
        ("bad swordfish99", "bad [masked]"),
        ("ya29.a0-b AIzaSy_1 Bearer abc123", "[masked] [masked] Bearer [masked]"),
        ('{"refresh_token": "abc"} api_key=abc', '{"refresh_token": "[masked]"} api_key=[masked]'),
        ("\x1b[2J\udcff", "?[2J?"),
    ],
)
def test_the_report_is_redacted(text, safe):
    report = Report(Machine({"HOME": "/home/ada", "GEMINI_API_KEY": "swordfish99"}))
    report.add("check", "fail", text)
    assert report.as_text().endswith(f"  check  {safe}")
