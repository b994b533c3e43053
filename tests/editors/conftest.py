import os

import pytest

from tests.editors.desk import Desk

if not os.environ.get("RUN_REAL_EDITORS"):
    collect_ignore_glob = ["*"]


@pytest.fixture
def desk(scratch_home):
    return Desk(scratch_home)
