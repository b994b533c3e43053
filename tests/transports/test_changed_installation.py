"""agyproxy is upgraded or removed while it runs."""

import importlib
import sys

import pytest

from agyproxy import Launch
from agyproxy.errors import UserError
from agyproxy.testing import on_mock_clock, simulate

FIX = """
from agyproxy import *

class Lazy(Middleware):
    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if request.text == "rare":
            import lazy_fix_part
        return await forward(request)
"""


@pytest.fixture
def fix(tmp_path, monkeypatch):
    (tmp_path / "lazy_fix.py").write_text(FIX)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("lazy_fix").Lazy()
    del sys.modules["lazy_fix"]


@pytest.mark.parametrize("change", ["removed", "upgraded", None])
@on_mock_clock
async def test_the_user_is_told_to_restart_once_something_fails(fix, tmp_path, change):
    async with simulate(fix, allow_faults=True) as editor:
        if change == "removed":
            (tmp_path / "lazy_fix.py").unlink()
        elif change == "upgraded":
            (tmp_path / "new").write_text(FIX)
            (tmp_path / "new").replace(tmp_path / "lazy_fix.py")
        assert (await editor.prompt("plain")).notices == []
        reply = await editor.prompt("rare")
    assert reply.text == "rare"
    assert ["Restart" in notice for notice in reply.notices] == [True] * bool(change)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows needs no keeper")
async def test_an_agent_that_can_no_longer_be_started_says_why(tmp_path, monkeypatch):
    from agyproxy.transports import _process_posix

    monkeypatch.setattr(_process_posix, "_KEEPER", (sys.executable, str(tmp_path / "gone.py")))
    with pytest.raises(UserError, match=r"removed while it was running\. Restart"):
        async with _process_posix.spawn_process(Launch(("true",))):
            pass
