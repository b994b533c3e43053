from pathlib import Path

import pytest

from tests.engine.environments import NEWEST, engine_python
from tests.engine.model import Model
from tests.engine.rig import Rig


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.engine)


@pytest.fixture
def version():
    """The engine's version. Parametrize a test on this name for others."""
    return NEWEST


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def rig(version, model, scratch_home, tmp_path):
    conversations = scratch_home / ".gemini/antigravity-acp/conversations"
    return Rig(version, engine_python(version), model, tmp_path, conversations)
