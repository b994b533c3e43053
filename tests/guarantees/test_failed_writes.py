"""What can't be recorded isn't done, and the user is told."""

import sys

import pytest

from agyproxy import Forward, Middleware, RpcError, SetMode, on
from agyproxy.records import SessionRecords
from agyproxy.testing import on_mock_clock, simulate

RECORDS = SessionRecords("notes")


@pytest.fixture
def blocked_state(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AGYPROXY_HOME", str(tmp_path / "file"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_write_that_is_cut_short_keeps_the_old_record(tmp_path, monkeypatch):
    import resource

    monkeypatch.setenv("AGYPROXY_HOME", str(tmp_path))
    RECORDS.write("s", {"mode": "plan"})
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, before[1]))
    try:
        with pytest.raises(RpcError) as refusal:
            RECORDS.write("s", {"mode": "yolo"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert str(tmp_path) in refusal.value.message
    assert RECORDS.read("s") == {"mode": "plan"}
    assert len(list((tmp_path / "notes").iterdir())) == 1


def test_any_text_can_be_recorded():
    RECORDS.write("s", {"text": "half a pair: \ud83d"})
    assert RECORDS.read("s") == {"text": "half a pair: \ud83d"}


def test_forgetting_needs_no_folder(blocked_state):
    RECORDS.write("s", {})
    assert RECORDS.read("s") == {}


@on_mock_clock
async def test_a_request_that_cannot_be_recorded_is_refused(blocked_state):
    class Remembers(Middleware):
        @on
        async def set_mode(self, request: SetMode, forward: Forward):
            RECORDS.write(request.session_id, {"mode": request.mode_id})
            return await forward(request)

    async with simulate(Remembers()) as editor:
        with pytest.raises(RpcError) as refusal:
            await editor.set_mode("yolo")
        assert refusal.value.detail("kind") == "not_saved"
        assert not editor.agent.requests("session/set_mode")
