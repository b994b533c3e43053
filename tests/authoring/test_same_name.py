"""Middleware that is named like an installed fix."""

import logging

import pytest

from agyproxy import UserError
from agyproxy.settings import Settings

SOURCE = """
import attrs
from agyproxy import Middleware, option

class Own(Middleware):
    name = {name!r}

    @attrs.frozen
    class Options:
        color: str = option("red", "A color")

    async def start(self):
        pass
"""


def own_file(folder, name):
    folder.mkdir(exist_ok=True)
    (path := folder / f"own_{name.replace('-', '_')}.py").write_text(SOURCE.format(name=name))
    return path


def running(name, **flags):
    proxy = Settings.gather(assignments=[f"{name}.color=blue"], **flags).proxy()
    return [each.options.color for each in proxy.middleware if each.name == name]


@pytest.mark.parametrize("name", ["status", "threads", "processes", "one-writer"])
def test_a_loaded_file_takes_the_place_of_the_fix(name, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    path = own_file(tmp_path, name)
    assert running(name, load=[path]) == ["blue"]
    assert f"{name!r} from {path} replaces that from antigravity-fix-{name}" in caplog.text


def test_so_does_the_users_package(tmp_path, monkeypatch):
    own_file(tmp_path, "status")
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[agyproxy.middleware]\nstatus = own_status:Own\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert running("status") == ["blue"]


@pytest.mark.parametrize("names", [["tool-policy"], ["recovery"], ["status", "status"]])
def test_no_guard_nor_the_core_nor_another_file_gives_way(names, tmp_path):
    files = [own_file(tmp_path / str(number), name) for number, name in enumerate(names)]
    with pytest.raises(UserError, match="Rename or remove one"):
        running(names[0], load=files)
