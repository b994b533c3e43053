"""Choosing and installing the channel. These need no engine."""

import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from agyproxy import RpcError, UserError
from agyproxy.antigravity import channels
from agyproxy.antigravity.channels.engine import REQUIREMENT, VERSION, package
from agyproxy.antigravity.channels.engine.api import Api
from agyproxy.antigravity.channels.engine.options import Options
from agyproxy.antigravity.machine import Machine
from agyproxy.settings import Settings

MACHINE = Machine({"PATH": ""})
PROGRAM = f"google/antigravity/bin/{MACHINE.executable('localharness')}"


def put_package(folder, version):
    (folder / f"google_antigravity-{version}.dist-info").mkdir()
    (folder / PROGRAM).parent.mkdir(parents=True, exist_ok=True)
    (folder / PROGRAM).touch(0o755)


def test_the_extra_pins_the_version_that_the_channel_speaks():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["engine"] == [REQUIREMENT]


def test_only_the_pinned_version_is_used_and_never_by_auto(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    put_package(tmp_path, "0.1.0")
    with pytest.raises(UserError, match="setup --channel engine"):
        channels.select("engine", None, MACHINE)
    put_package(tmp_path, VERSION)
    assert channels.select("engine", None, MACHINE).program.path == tmp_path / PROGRAM
    for path in (None, tmp_path / PROGRAM):
        with pytest.raises(UserError, match="--channel engine"):
            channels.select("auto", path, MACHINE)


def test_a_package_in_the_workspace_is_not_used(tmp_path, monkeypatch):
    put_package(tmp_path, VERSION)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", "."])
    assert package.installed(MACHINE) is None


def test_installing_keeps_only_the_program(tmp_path, monkeypatch):
    import uv

    info = f"google_antigravity-{VERSION}"
    with zipfile.ZipFile(tmp_path / f"{info}-py3-none-any.whl", "w") as wheel:
        (program := zipfile.ZipInfo(PROGRAM)).external_attr = 0o100755 << 16
        wheel.writestr(program, "the engine")
        head = f"Metadata-Version: 2.1\nName: google-antigravity\nVersion: {VERSION}\n"
        wheel.writestr(f"{info}.dist-info/METADATA", head + "Requires-Dist: absent\n")
        wheel.writestr(f"{info}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}.dist-info/RECORD", "")
    monkeypatch.chdir(tmp_path)
    for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("PIP_NO_INDEX", "UV_OFFLINE"):
        monkeypatch.setenv(name, "1")
    installed = package.install(Machine({"PATH": str(Path(uv.find_uv_bin()).parent)}))
    assert installed.path.read_text() == "the engine"
    assert [*installed.path.parents[1].rglob("*")] == [installed.path.parent, installed.path]
    monkeypatch.setattr(sys, "path", [])
    assert package.installed(MACHINE) == installed


@pytest.mark.parametrize("url", ["localhost:11434", "file:///etc", "http://", "http://host:port"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(UserError, match="engine"):
        Settings.gather(assignments=[f"engine.base_url={url}"], channel="engine").proxy()


@pytest.mark.parametrize(
    ("base", "whole"),
    [
        ("http://v1.example:1/", "http://v1.example:1/v1/models"),
        ("http://h/api/v1/", "http://h/api/v1/models"),
        ("http://h/v1beta/openai", "http://h/v1beta/openai/models"),
    ],
)
def test_an_address_may_have_its_version(base, whole):
    assert Api(Options(api="openai", base_url=base), "").url("/v1/models") == whole


def test_a_key_goes_only_to_the_kind_of_server_that_it_is_for():
    environ = {"GEMINI_API_KEY": "gemini\n", "GOOGLE_API_KEY": "vertex", "OPENAI_API_KEY": "other"}
    keys = [Options(api=api).key(environ) for api in ("gemini", "vertex", "openai")]
    assert keys == ["gemini", "vertex", ""]
    assert "secret" not in repr(Options(api_key="secret"))
    with pytest.raises(RpcError, match="GEMINI_API_KEY"):
        Api(Options(), "").check_key()
