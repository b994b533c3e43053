import os
import subprocess
import sys
import tomllib

import pytest

from agyproxy.testing import AGYPROXY


def new(name, folder):
    command = [*AGYPROXY, "fixes", "new", name]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["house-style2", "prompt"])
def test_the_new_package_passes_its_test(tmp_path, name):
    assert new(name, tmp_path).returncode == 0
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path / name, env=env, check=True)


def test_no_installer_is_sent_to_an_index_for_agyproxy(tmp_path):
    new("mine", tmp_path)
    project = tomllib.loads((tmp_path / "mine/pyproject.toml").read_text("utf-8"))
    needs = [*project["project"]["dependencies"], *project["dependency-groups"]["dev"]]
    (core,) = (each for each in needs if "agyproxy" in each)
    assert core.startswith("agyproxy @ ")
    assert "://" in core


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../up", "can't name a fix"),
        ("Mine", "can't name a fix"),
        ("mine\n", "can't name a fix"),
        ("recovery", "already"),
        ("taken", "exists already"),
    ],
)
def test_a_bad_name_changes_nothing(tmp_path, name, message):
    (tmp_path / "taken").mkdir()
    done = new(name, tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["taken"]
