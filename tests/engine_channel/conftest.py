import functools
from pathlib import Path

import pytest

from tests.engine.model import Model
from tests.engine_channel.rig import connected


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent) and "model" in item.fixturenames:
        item.add_marker(pytest.mark.engine)


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def connect(model, work, monkeypatch):
    # A slow machine must not pass for a server or an engine that hangs.
    for limit in (
        "session._SECONDS_TO_START_SERVERS",
        "session._SECONDS_MORE_FOR_SERVERS",
        "session._SECONDS_TO_CANCEL",
        "slow_servers.SECONDS_TO_ANSWER",
        "run._SECONDS_TO_STOP",
        "api._SECONDS_TO_LIST",
    ):
        monkeypatch.setattr(f"agyproxy.antigravity.channels.engine.{limit}", 600)
    return functools.partial(connected, model, work)
