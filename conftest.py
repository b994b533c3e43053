"""Fixtures for the tests of the core, the fixes and the examples."""

import gc
import logging
import os
import shutil
from pathlib import Path

import hypothesis
import pytest

from agyproxy.testing import extra_checks
from tests import schema

extra_checks.append(schema.check_traffic)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    # Thousands of tests stay in memory, and each full collection would look at them all again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """Keep every test away from the real user's settings, sessions and sign-in."""
    home = tmp_path_factory.mktemp("home")
    ours = ("AGYPROXY_", "AGY_", "ANTIGRAVITY_", "GEMINI_", "PASEO_", "REFINED_AGY_", "XDG_")
    for name in list(os.environ):
        if name.startswith(ours):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("APPDATA", str(home / "AppData/Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(home / "AppData/Local"))
    # platformdirs asks Windows itself for its folders, whatever those two say.
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(home / "AppData/Local"))
    return home


@pytest.fixture(autouse=True)
def _own_log_level():
    """A command that a test runs in this process sets the level for all later ones."""
    yield
    logging.getLogger("agyproxy").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def recordings():
    """The folder that holds `captures/` and `agy-cli-captures/`."""
    if not _RECORDINGS:
        pytest.skip("the recordings are other people's data: set AGYPROXY_RECORDINGS to them")
    return Path(_RECORDINGS).resolve()


@pytest.fixture(scope="session")
def node_modules():
    """The npm packages of tests/node: acpx and the official TypeScript SDK."""
    folder = Path(__file__).parent / "tests/node/node_modules"
    if not (shutil.which("node") and folder.is_dir()):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("needs Node.js and `npm install` in tests/node")
    return folder


_RECORDINGS = os.environ.get("AGYPROXY_RECORDINGS")
