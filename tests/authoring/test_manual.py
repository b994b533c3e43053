"""The pages for authors: their samples run, and the reference leaves nothing out."""

import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import attrs
import pytest
import uv

import agyproxy
from agyproxy import bus
from agyproxy.bus.handlers import signatures

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / f"docs/{name}.md").read_text("utf-8")


def blocks(name):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page(name), re.MULTILINE | re.DOTALL)


SAMPLES = [
    pytest.param(code, id=f"{name}-{number}")
    for name in ("api", "guards", "testing", "recordings", "contributing")
    for number, (language, code) in enumerate(blocks(name), 1)
    if language == "python"
]


@pytest.mark.parametrize("code", SAMPLES)
def test_a_sample_runs(code, tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/recording/version-1.jsonl", tmp_path / "bug.jsonl")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("sample")
    exec(code, vars(module))
    for name, value in vars(module).items():
        if name.startswith("test_"):
            value()
        elif isinstance(value, type) and issubclass(value, bus.Middleware):
            signatures(value)


REFERENCE = ("api", "api-antigravity", "api-embedding")


def mentioned(*names):
    prose = re.sub(r"^```.*?^```$", "", "".join(map(page, names)), flags=re.MULTILINE | re.DOTALL)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", prose))))


def public_names(module):
    own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    return {name for name in getattr(module, "__all__", own) if not name.startswith("_")}


@pytest.mark.parametrize("module", ["", ".bus", ".antigravity", ".cli", ".paths", ".errors"])
def test_the_reference_has_every_public_name(module):
    assert (
        public_names(importlib.import_module(f"agyproxy{module}")) - mentioned(*REFERENCE) == set()
    )


def test_the_reference_has_every_member():
    classes = [bus.Middleware, *filter(inspect.isclass, vars(agyproxy).values())]
    members = {name for cls in classes for name in vars(cls) if name not in vars(int)}
    members |= {field.name for cls in filter(attrs.has, classes) for field in attrs.fields(cls)}
    between_the_bus_and_its_messages = {"from_frame", "to_frame"}
    error_kinds = {kind.name for kind in agyproxy.ErrorKind if kind.value in mentioned("errors")}
    members -= {field.name for field in attrs.fields(agyproxy.Habits)} & mentioned("editors")
    missing = members - mentioned(*REFERENCE) - between_the_bus_and_its_messages - error_kinds
    assert {name for name in missing if not name.startswith("_")} == set()


def test_the_test_kits_page_has_every_public_name():
    assert public_names(importlib.import_module("agyproxy.testing")) - mentioned("testing") == set()


@pytest.mark.skipif(sys.platform == "win32", reason="the tutorial is for a POSIX shell")
def test_the_tutorial_works_outside_the_checkout(tmp_path, node_modules):
    """Its commands run in one shell, its files are saved, and what it promises is printed."""
    script, promised = ["set -e"], []
    for language, code in blocks("tutorial"):
        if language == "sh":
            script += ["echo @@@", code]
            promised.append("")
        elif language == "python":
            script.append(f"cat > {code.split()[1]} <<'END'\n{code}END")
        else:
            promised[-1] = code.strip()
    tools, folder = tmp_path / "tools", tmp_path / "empty"
    tools.mkdir()
    folder.mkdir()
    (tools / "uv").symlink_to(uv.find_uv_bin())
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL_ENV"))}
    env["PATH"] = os.pathsep.join([str(tools), str(node_modules / ".bin"), env["PATH"]])
    env |= {"CLONE": str(ROOT), "UV_PYTHON_DOWNLOADS": "never"}
    done = subprocess.run(
        ["sh", "-c", "\n".join(script)], cwd=folder, env=env, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for expected, printed in zip(promised, done.stdout.split("@@@")[1:], strict=True):
        assert expected in printed
    assert "brief" in (folder / "run.html").read_text("utf-8")
