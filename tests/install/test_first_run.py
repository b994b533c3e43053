"""From nothing to an answer in a real client, with the simulated kernel as Google's release."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import uv

from agyproxy.cli._fixes_install import missing_fixes
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL
from tests.install.marks import slow_install
from tests.install.mirror import simulated_kernel_archive

ROOT = Path(__file__).parents[2]
#: Taken before the fixtures replace HOME, so that pip and uv keep their caches.
INSTALLERS = {
    "PIP_CACHE_DIR": str(Path.home() / ".cache/pip"),
    "UV_CACHE_DIR": str(Path.home() / ".cache/uv"),
}

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the release is a shell script")


@pytest.fixture
def run(mirror, monkeypatch, tmp_path):
    mirror.publish("99.0.0", simulated_kernel_archive("99.0.0"))
    # Pinned, so that a real kernel on this machine is not taken instead.
    monkeypatch.setenv("AGYPROXY_KERNEL_VERSION", "99.0.0")
    (workspace := tmp_path / "workspace").mkdir()

    def run(*command):
        environ = INSTALLERS | os.environ
        result = subprocess.run(command, cwd=workspace, env=environ, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def set_up_and_prompt(run, node_modules):
    def check(*agyproxy):
        assert "Installed kernel 99.0.0" in run(*agyproxy, "setup", "acpx", "--yes")
        acpx = node_modules / ".bin/acpx"
        assert run(acpx, "--format", "quiet", "agyproxy", "exec", "say Hello.").strip() == "Hello."
        assert "antigravity-acp 1.5.0 answered" in run(*agyproxy, "doctor")
        fixes = json.loads(run(*agyproxy, "fixes", "--json"))
        return {fix["name"] for fix in fixes if not (fix["off"] or fix["broken"])}

    return check


@pytest.fixture
def git_url(run, tmp_path):
    """A repository that holds the working tree as it is now."""
    copy = tmp_path / "repository"
    for folder in ("agyproxy", "fixes"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        run(*git, *arguments)
    return f"git+{copy.as_uri()}"


def every_fix():
    projects = [tomllib.loads(file.read_text()) for file in ROOT.glob("fixes/*/pyproject.toml")]
    groups = [each["project"].get("entry-points", {}) for each in projects]
    return {name for group in groups for name in group.get("agyproxy.middleware", ())}


def test_from_this_environment(set_up_and_prompt):
    if missing := missing_fixes():
        pytest.skip(f"`setup` would install fixes into this environment: {missing}")
    assert "recovery" in set_up_and_prompt(*AGYPROXY)


@slow_install
@pytest.mark.timeout(900)
def test_after_pip_has_installed_the_core_alone(run, set_up_and_prompt, git_url, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", git_url)
    assert set_up_and_prompt(tmp_path / "env/bin/agyproxy") >= every_fix()


@slow_install
@pytest.mark.timeout(900)
def test_through_uvx(set_up_and_prompt, git_url, scratch_home):
    uvx = (Path(uv.find_uv_bin()).with_name("uvx"), "--python", sys.executable)
    assert (
        set_up_and_prompt(*uvx, "--from", f"agyproxy[all] @ {git_url}", "agyproxy") >= every_fix()
    )
    entry = json.loads((scratch_home / ".acpx/config.json").read_text())["agents"]["agyproxy"]
    assert entry["argv"][1:4] == ["tool", "run", "--from"]


@slow_install
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheels", "git"])
def test_an_install_runs_the_demo_and_loses_only_what_is_uninstalled(
    source, run, git_url, tmp_path
):
    installer, env = uv.find_uv_bin(), tmp_path / "env"
    run(installer, "venv", "--python", sys.executable, env)
    wanted = [f"agyproxy[all] @ {git_url}"]
    if source == "wheels":
        run(installer, "build", "--all-packages", "--directory", tmp_path / "repository")
        wanted = list(tmp_path.glob("repository/dist/*.whl"))
    run(installer, "pip", "install", "--python", env, *wanted)

    def scenes():
        return {s["fix"] for s in json.loads(run(env / "bin/agyproxy", "demo", "--json"))["scenes"]}

    def reply():
        command = [env / "bin/agyproxy", "ask", "fail quota", "--", *SIMULATED_KERNEL]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert scenes() == every_fix()
    assert "quota is used up" in reply().stderr
    run(installer, "pip", "uninstall", "--python", env, "antigravity-fix-errors")
    assert "Usage Limit Reached" in reply().stdout
    assert scenes() == every_fix() - {"errors"}
