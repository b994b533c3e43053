import subprocess
import sys

STARTING = """
import sys, agyproxy.cli
from agyproxy.settings import Settings
Settings.gather().proxy()
print(*sys.modules)
"""
SLOW = "apsw cattrs google.protobuf httpx hypercorn mcp psutil rich trio_websocket yaml"


def test_no_slow_library_is_imported_before_the_agent_is_started():
    imported = subprocess.check_output([sys.executable, "-c", STARTING], text=True).split()
    assert "antigravity_fix_sqlite" in imported
    assert set(SLOW.split()) & set(imported) == set()
