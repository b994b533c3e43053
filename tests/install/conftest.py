import pytest

from agyproxy.antigravity import find, hardware, releases
from tests.install.index import Index
from tests.install.mirror import Mirror


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch, tmp_path):
    """No test may reach Google's hosts, or depend on this machine's programs and CPU."""
    for name in ("REGISTRY", "KERNEL_ARCHIVES", "AGY_RELEASES"):
        monkeypatch.setattr(releases, name, "unreachable://")
    monkeypatch.setattr(find, "_SYSTEM_FOLDERS", ())
    monkeypatch.setattr(hardware, "CPU_INFO", tmp_path / "cpuinfo")


@pytest.fixture
def recording_index(tmp_path):
    with Index.serving(tmp_path / "index") as index:
        yield index


@pytest.fixture
def mirror(monkeypatch):
    with Mirror.serving() as server:
        monkeypatch.setenv("AGYPROXY_MIRROR", server.url)
        yield server
