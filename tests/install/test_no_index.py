"""Our names are on no index, so nothing may make an installer ask one for them."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import uv
from packaging.requirements import Requirement

from agyproxy.cli._origin import Origin
from tests.install.marks import slow_install
from tests.install.test_fixes_install import wheel

ROOT = Path(__file__).parents[2]
OURS = r"agyproxy(?![\w-])|antigravity-fix-"
PROJECTS = [ROOT / "pyproject.toml", *sorted(ROOT.glob("[ef]*/*/pyproject.toml"))]


def test_every_requirement_of_ours_has_an_address():
    bare = []
    for file in PROJECTS:
        data = tomllib.loads(file.read_text(encoding="utf-8"))
        lists = [
            data["project"].get("dependencies", []),
            data["build-system"]["requires"],
            *data["project"].get("optional-dependencies", {}).values(),
            *data.get("dependency-groups", {}).values(),
        ]
        bare += [
            (file.parent.name, each)
            for requirements in lists
            for each in requirements
            if re.match(OURS, str(each)) and not Requirement(each).url
        ]
    assert bare == []


def test_all_names_every_fix_by_its_folder():
    extra = tomllib.loads(PROJECTS[0].read_text())["project"]["optional-dependencies"]["all"]
    fixes = [file.parent.name for file in ROOT.glob("fixes/*/pyproject.toml")]
    assert set(extra) == {f"antigravity-fix-{fix} @ {{root:uri}}/fixes/{fix}" for fix in fixes}


def test_no_page_or_message_has_an_install_line_with_a_bare_name():
    patterns = ("*.md", "docs/*.md", "[ef]*/*/README.md", "agyproxy/**/*.py", "fixes/*/anti*/*.py")
    installer = r"\b(?:pipx?3? (?:install|inject|run)|uvx|uv (?:add|tool (?:install|run)))"
    bare = rf"""{installer}(?: +(?:-[\w-]+|[.$][^ ]*))* +["']?(?:{OURS})(?![\w\[\],-]* ?@)"""
    assert re.search(bare, "pip install -U 'agyproxy[all]'")
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    assert [file for file in files if re.search(bare, file.read_text(encoding="utf-8"))] == []


@pytest.mark.skipif(sys.platform == "win32", reason="names bin/python")
def test_the_uvx_entry_of_a_wheel_takes_the_wheels_beside_it(recording_index, tmp_path):
    folder = tmp_path / "my wheels"
    core = wheel(folder, "agyproxy", ["antigravity-fix-one; extra == 'all'"])
    wheel(folder, "antigravity-fix-one")
    wheel(recording_index.folder, "antigravity-fix-one", version="666")
    options = Origin(core.as_uri()).for_uvx(["one", "absent"])
    script = "import importlib.metadata as m; print(m.version('antigravity-fix-one'))"
    command = [uv.find_uv_bin(), "tool", "run", "-p", sys.executable, *options, "python", "-c"]
    environ = {"HOME": os.environ["HOME"], "PATH": os.defpath, **recording_index.environ}
    assert subprocess.check_output([*command, script], env=environ, cwd=tmp_path) == b"1.0\n"
    assert recording_index.asked == []


@slow_install
@pytest.mark.timeout(900)
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_readmes_line_installs_every_fix_from_git(installer, recording_index, tmp_path):
    clone, env = tmp_path / "clone", tmp_path / "env"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    subprocess.run([sys.executable, "-m", "venv", env], check=True)
    libraries = tomllib.loads(PROJECTS[0].read_text())["project"]["dependencies"]
    download = [env / "bin/pip", "download", "--quiet", "--dest", recording_index.folder]
    subprocess.run([*download, "hatchling", "PyYAML", "mcp", *libraries], check=True)
    install = [env / "bin/pip", "install"]
    if installer == "uv":
        install = [uv.find_uv_bin(), "pip", "install", "--python", env]
    environ = {"HOME": os.environ["HOME"], "PATH": str(Path(shutil.which("git")).parent)}
    line = f"agyproxy[all] @ git+file://localhost{clone}"
    subprocess.run([*install, "--quiet", line], env=environ | recording_index.environ, check=True)
    assert "trio" in recording_index.asked
    assert recording_index.asked_for_ours() == []
    installed = list(env.glob("lib/*/site-packages/antigravity_fix_*.dist-info"))
    assert len(installed) == len(list(clone.glob("fixes/*/pyproject.toml")))
