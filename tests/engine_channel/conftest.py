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
def connect(model, work):
    return functools.partial(connected, model, work)
