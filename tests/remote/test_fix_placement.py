"""No fix runs twice, and no guard is lost."""

import attrs
import pytest

from agyproxy import Middleware, option
from agyproxy.bus import loading
from agyproxy.errors import UserError
from agyproxy.remote.fix_placement import FixPlacement, describe
from agyproxy.settings import General, Settings
from tests.remote.rig import connected, hosting


class Polish(Middleware):
    def stderr(self, line):
        return line


class Fence(Polish):
    guard = True

    @attrs.frozen
    class Options:
        deny: str = option("", "What to refuse")


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    plugins = [
        loading.Plugin(cls.__name__.lower(), lambda cls=cls: cls, str, installed=True)
        for cls in (Polish, Fence)
    ]
    monkeypatch.setattr(loading, "installed", lambda group: plugins)


def settings(deny=None, **general):
    return Settings(General(**general), tables={"fence": {"deny": deny}} if deny else {})


def run_here(ours, theirs):
    local = FixPlacement.between(ours, describe(theirs)).local_settings
    return {each.name for each in local.middleware()} - {"recovery"}


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({}, {}, set()),
        ({"only": ["polish"]}, {}, set()),
        ({}, {"without": ["polish"]}, set()),
        ({"only": ["polish"]}, {"without": ["polish"]}, {"polish"}),
        ({}, {"without": ["fence"]}, {"fence"}),
        ({"deny": "shell"}, {}, {"fence"}),
        ({"deny": "shell"}, {"deny": "web"}, {"fence"}),
        ({"deny": "shell"}, {"deny": "shell"}, set()),
        ({}, {"deny": "web"}, set()),
    ],
)
def test_what_runs_here(ours, theirs, expected):
    assert run_here(settings(**ours), settings(**theirs)) == expected


def test_a_loaded_file_runs_here_unless_the_server_has_it_and_its_guards_always_do(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from agyproxy import Middleware\n"
        "class Mine(Middleware):\n    def stderr(self, line): return line\n"
        "class Wall(Mine):\n    guard = True\n"
    )
    assert run_here(settings(load=[file]), settings()) == {"mine", "wall"}
    assert run_here(settings(load=[file]), settings(load=[file])) == {"wall"}


@pytest.mark.parametrize(
    ("now", "changed"), [({"without": ["fence"]}, "fence"), ({"deny": "web"}, "fence")]
)
def test_a_server_that_comes_back_without_our_guard_is_refused(now, changed):
    placement = FixPlacement.between(settings("shell"), describe(settings("shell")))
    placement.check(describe(settings("shell")))
    with pytest.raises(UserError, match=rf"fixes have changed \({changed}\)"):
        placement.check(describe(settings(**now)))


@pytest.mark.parametrize(
    ("theirs", "ours"), [({"polish", "fence"}, set()), ({"fence"}, {"polish"})]
)
async def test_the_handshake_tells_which_fixes_the_server_has(theirs, ours):
    fixes = {name: digest for name, digest in describe(settings()).items() if name in theirs}
    async with hosting(fixes=fixes) as host, connected(host.address, settings()) as editor:
        assert {each.name for each in editor.proxy.middleware} == {"recovery", "remote", *ours}
