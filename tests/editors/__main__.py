"""`python -m tests.editors [pytest arguments]`: real Zed and Toad, cut off from the network."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.engine.__main__ import LOOPBACK_ONLY, can_isolate
from tests.engine_channel.rig import engine_program

PROGRAMS = ("Xvfb", "openbox", "xdotool", "import", "tmux")
CONDA = {"zed": ["zed=0.226.4", "mesa-lavapipe"], "toad": ["python=3.14", "pip"]}


def install(folder):
    for name, packages in CONDA.items():
        if not (folder / name / "conda-meta").is_dir():
            create = ["micromamba", "create", "-yq", "-p", folder / name, "-c", "conda-forge"]
            subprocess.run([*create, *packages], check=True)
    if not (folder / "toad/bin/toad").exists():
        pip = [folder / "toad/bin/python", "-m", "pip", "install", "-q"]
        subprocess.run([*pip, "batrachian-toad==0.6.20"], check=True)


def main(arguments):
    folder = Path(os.environ.get("AGYPROXY_EDITORS") or ".nox/editor-programs").resolve()
    needed = PROGRAMS if (folder / "toad").is_dir() else (*PROGRAMS, "micromamba")
    if missing := [name for name in needed if not shutil.which(name)]:
        return f"Not on PATH: {', '.join(missing)}. See docs/editors.md."
    if not can_isolate():
        return "The editors call home, so they need `unshare -rn` and `ip` to be cut off."
    install(folder)
    engine_program()
    pytest = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/editors", *arguments]
    env = os.environ | {"AGYPROXY_EDITORS": str(folder), "RUN_REAL_EDITORS": "1"}
    return subprocess.call([*LOOPBACK_ONLY, *pytest], env=env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
