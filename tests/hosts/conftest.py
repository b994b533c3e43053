import os

import psutil
import pytest

from tests.engine.conftest import model, rig, version  # noqa: F401 - fixtures
from tests.hosts.rig import Machine

_CHOSEN = os.environ.get("HOSTS_UNDER_TEST", "").split(",")


def pytest_collection_modifyitems(items):
    """Keep the checks of the hosts that the runner has installed."""
    chosen = (None, *_CHOSEN)
    items[:] = [item for item in items if _host_of(item) in chosen]


def _host_of(item):
    if item.path.name.startswith("check_"):
        return item.callspec.params["host"]
    return None


@pytest.fixture
def machine(host, scratch_home, tmp_path):
    machine = Machine(host, scratch_home, tmp_path)
    yield machine
    _, left = psutil.wait_procs(machine.processes(), timeout=10)
    names = [process.cmdline() for process in left if process.status() != psutil.STATUS_ZOMBIE]
    for process in left:
        process.kill()
    assert names == []
