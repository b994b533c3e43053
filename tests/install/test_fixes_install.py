"""`fixes add` and `remove` with the real pip and uv, made-up wheels, and an index of our own."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import click
import pytest
import uv

import agyproxy
from agyproxy.cli._origin import Origin
from agyproxy.errors import UserError
from tests.install.marks import slow_install
from tests.install.mirror import zipped

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="links the libraries")


def wheel(folder, name, requires=(), fix=None, version="1.0"):
    stem = f"{name.replace('-', '_')}-{version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    members = {
        "METADATA": "\n".join([*headers, *(f"Requires-Dist: {each}" for each in requires), ""]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[agyproxy.middleware]\n{fix} = nowhere:Fix\n" if fix else "",
    }
    members = {f"{stem}.dist-info/{file}": text for file, text in members.items()}
    record = f"{stem}.dist-info/RECORD"
    members[record] = "".join(f"{file},,\n" for file in [*members, record])
    folder.mkdir(exist_ok=True)
    (path := folder / f"{stem}-py3-none-any.whl").write_bytes(zipped(members))
    return path


@pytest.fixture(params=[pytest.param("pip", marks=slow_install), "uv"])
def fixes(request, tmp_path, recording_index):
    """Run `agyproxy fixes ...` in an environment of its own; return what it then holds."""
    ours, index = tmp_path / "wheels", recording_index.folder
    extras = [f"antigravity-fix-{name}; extra == 'all'" for name in ("one", "two", "three")]
    core = wheel(ours, "agyproxy", [*extras, "toolkit; extra == 'tools'"])
    wheel(ours, "antigravity-fix-one", ["agyproxy", "library>=1"], "one")
    wheel(ours, "antigravity-fix-two", ["agyproxy>=1", "antigravity-fix-one"], "two")
    wheel(ours, "antigravity-fix-three", ["agyproxy[tools]", "absent; extra == 'x'"], "three")
    wheel(index, "library")
    wheel(index, "toolkit")
    wheel(index, "stranger", ["antigravity-fix-one"], "strange")
    wheel(index, "deep", ["helper[more]"], "deep")
    wheel(index, "helper", ["agyproxy", "antigravity-fix-one; extra == 'more'"])
    wheel(index, "greedy", ["agyproxy>=666"], "greedy")
    wheel(index, "antigravity-fix-one", version="666")
    wheel(index, "agyproxy", version="666")

    # The code under test and its libraries, with no record of their installation.
    (code := tmp_path / "code").mkdir()
    (code / "agyproxy").symlink_to(Path(agyproxy.__file__).parent)
    for entry in Path(click.__file__).parents[1].iterdir():
        if entry.suffix != ".dist-info" and entry.name not in ("agyproxy", "pip"):
            (code / entry.name).symlink_to(entry)
    if request.param == "pip":
        (code / "pip").symlink_to(Path(pytest.importorskip("pip").__file__).parent)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    environ = {
        "HOME": os.environ["HOME"],
        "PYTHONPATH": str(code),
        "UV": uv.find_uv_bin(),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        **recording_index.environ,
    }
    subprocess.run([environ["UV"], "pip", "install", "-qp", python, core], env=environ, check=True)

    def run(action, *arguments):
        script = f"from agyproxy.cli._fixes_install import {action}; {action}()"
        result = subprocess.run(
            [python, "-Pc", script, *arguments], env=environ, capture_output=True, text=True
        )
        assert recording_index.asked_for_ours() == []
        if result.returncode:
            raise UserError(result.stderr)
        records = (tmp_path / "env").glob("lib/*/site-packages/*.dist-info")
        return {each.stem.removeprefix("antigravity_fix_").removesuffix("-1.0") for each in records}

    return run


def test_our_fixes_come_from_beside_the_core_and_only_libraries_from_the_index(fixes):
    assert fixes("add", "two") == {"agyproxy", "one", "two", "library"}
    with pytest.raises(UserError, match="antigravity-fix-two needs antigravity-fix-one"):
        fixes("remove", "one")
    assert fixes("remove", "two", "one") == {"agyproxy", "library"}
    assert fixes("add") == {"agyproxy", "one", "two", "three", "library", "toolkit"}


def test_someone_elses_fix_does_not_pull_ours_from_the_index(fixes):
    assert fixes("add", "stranger==1.0") == {"agyproxy", "stranger", "one", "library"}
    assert fixes("remove", "strange") == {"agyproxy", "one", "library"}


def test_nor_does_a_library_that_a_fix_needs(fixes):
    assert fixes("add", "deep==1.0") == {"agyproxy", "deep", "helper", "one", "library"}
    with pytest.raises(UserError, match="needs agyproxy>=666"):
        fixes("add", "greedy==1.0")


@pytest.mark.parametrize("fixes", ["uv"], indirect=True)
def test_a_second_run_completes_one_that_failed(fixes, tmp_path):
    next((tmp_path / "index").glob("library-*")).unlink()
    with pytest.raises(UserError, match="installer failed"):
        fixes("add", "one")
    wheel(tmp_path / "index", "library")
    assert fixes("add", "one") == {"agyproxy", "one", "library"}


@pytest.mark.parametrize("fixes", ["uv"], indirect=True)
def test_a_mistyped_or_versioned_name_is_not_looked_up(fixes):
    with pytest.raises(UserError, match="nearest is 'one'"):
        fixes("add", "antigravity-fix-onne")
    with pytest.raises(UserError, match="on no index"):
        fixes("add", "antigravity-fix-one==666")


def test_where_a_fix_is_for_each_kind_of_origin(tmp_path):
    (folder := tmp_path / "my clone/fixes/one").mkdir(parents=True)
    clone = Origin.named(str(tmp_path / "my clone"))
    assert clone.fix("one") == [str(folder)]
    assert Origin(clone.url, editable=True).fix("one") == ["--editable", str(folder)]
    assert Origin("git+https://host.invalid/repo@abc", "python").fix("one") == [
        "git+https://host.invalid/repo@abc#subdirectory=python/fixes/one"
    ]
    (remote,) = Origin("https://host.invalid/v1/agyproxy-1-py3-none-any.whl").fix("one")
    assert remote.startswith("https://host.invalid/v1/antigravity_fix_one-")
    with pytest.raises(UserError, match="--from SOURCE"):
        clone.fix("two")
