import os
import time
import uuid
from unittest import mock

import pytest

from agyproxy import Launch
from agyproxy.testing import Kernel, simulate
from antigravity_fix_sqlite import SqliteFix, conversations_dir, ledger
from tests.engine.samples import change, install


def saved(days_ago, *, ours=True):
    path = install("chat", uuid.uuid4())
    # The sample's own dates must not count.
    change(path, "UPDATE steps SET step_payload = x'080f20032a040a020801' WHERE idx = 3")
    if ours:
        with mock.patch("time.time", return_value=time.time() - days_ago * 86400):
            ledger.note_created(path)
    return path


def running(**options):
    kernel = Kernel(home=conversations_dir().parents[1])
    launch = Launch(("agy_acp_server.par",), dict(os.environ))
    return simulate(SqliteFix.configured(**options), agent=kernel, launch=launch)


@pytest.mark.parametrize(
    "limit", [{"max_age_days": 30}, {"max_sessions": 2}, {"max_size_mb": None}]
)
async def test_the_oldest_of_ours_go_and_the_user_is_told(limit):
    paths = [saved(90), saved(60), saved(2), saved(1), saved(999, ours=False)]
    if "max_size_mb" in limit:
        limit = {"max_size_mb": paths[0].stat().st_size * 3.5 / 1e6}
    async with running(**limit) as editor:
        await editor.until(lambda: editor.seen().notices)
        assert "old session" in editor.seen().notices[0]
    assert [path.exists() for path in paths[:1] + paths[3:]] == [False, True, True]
    if "max_size_mb" not in limit:
        assert [path.exists() for path in paths[1:3]] == [False, True]


async def test_a_session_that_another_window_has_open_stays():
    open_elsewhere, other = saved(90), saved(60)
    ledger.note_used(open_elsewhere)
    async with running(max_size_mb=0.001) as editor:
        await editor.until(lambda: editor.seen().notices)
        assert (await editor.prompt("say Hi")).text == "Hi"
    assert (open_elsewhere.exists(), other.exists()) == (True, False)


async def test_without_a_limit_nothing_is_even_looked_at():
    old = saved(9000)
    with mock.patch.object(SqliteFix, "_clean_up") as clean_up:
        async with running() as editor:
            await editor.prompt("say Hi")
    assert (clean_up.called, old.exists()) == (False, True)
