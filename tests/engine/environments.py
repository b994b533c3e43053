"""One cached Python environment per version of Google's `google-antigravity` package."""

import os
import subprocess
import sys
from pathlib import Path

import uv

VERSIONS = ("0.1.16", "0.1.20", "0.1.22")
NEWEST = VERSIONS[-1]

# Read on import: each test runs with a scratch HOME, which would hide uv's settings and cache.
_ENVIRON = dict(os.environ)
_FOLDER = Path(_ENVIRON.get("AGYPROXY_ENGINES") or Path(__file__).parents[2] / ".nox/engines")


def engine_python(version):
    """The interpreter of the environment that holds `version`, which is built if need be."""
    home = _FOLDER.absolute() / version
    python = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    finished = home / "finished"
    if not (finished.exists() and python.exists()):
        _uv("venv", "--allow-existing", "--python", sys.executable, home)
        _uv("pip", "install", "--python", python, f"google-antigravity=={version}", "apsw")
        finished.touch()
    return python


def _uv(*arguments):
    subprocess.run([uv.find_uv_bin(), "--quiet", *arguments], env=_ENVIRON, check=True)
