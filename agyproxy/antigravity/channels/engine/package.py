"""Finding and installing the program in Google's package. Nothing of it is ever imported."""

import os
import sys
from pathlib import Path

from agyproxy import paths
from agyproxy.antigravity.channels.engine import REQUIREMENT, VERSION
from agyproxy.antigravity.find import OURS, Program, file_name, own_folder
from agyproxy.antigravity.machine import Machine, is_executable
from agyproxy.errors import UserError

_INSIDE = Path("google", "antigravity", "bin")


def installed(machine: Machine) -> Program | None:
    """The pinned version: from the extra `agyproxy[engine]`, or else from `install`."""
    name = file_name("engine", machine)
    # A relative entry of sys.path would be the workspace.
    for folder in map(Path, filter(os.path.isabs, sys.path)):
        file = folder / _INSIDE / name
        if (folder / f"google_antigravity-{VERSION}.dist-info").is_dir() and is_executable(file):
            return Program("engine", file, "agyproxy[engine]", VERSION)
    try:
        file = own_folder("engine") / VERSION / name
    except paths.NoHomeError:
        return None
    return Program("engine", file, OURS, VERSION) if is_executable(file) else None


def install(machine: Machine) -> Program:
    """Fetch the wheel with the user's own installer and index, and keep its program."""
    import importlib.util
    import shutil
    import subprocess
    import tempfile

    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-P", "-m", "pip", "install", "--no-compile"]
    elif uv := machine.which("uv"):
        installer = [str(uv), "pip", "install", "--python", sys.executable]
    elif pip := machine.which("pip3") or machine.which("pip"):
        # Any Python's will do, since only the program is kept.
        installer = [str(pip), "install", "--no-compile"]
    else:
        raise UserError("Neither pip nor uv was found. Install `agyproxy[engine]` instead.")
    name, root = file_name("engine", machine), paths.private_dir(own_folder("engine"))
    with tempfile.TemporaryDirectory(dir=root, prefix=".") as draft:
        wheel = ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", draft, REQUIREMENT]
        # uv reads settings from the folder that it runs in, which must not be a workspace.
        done = subprocess.run([*installer, *wheel], cwd=draft, capture_output=True, check=False)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-600:]
            raise UserError(f"Could not install {REQUIREMENT}:\n{said}")
        file = paths.private_dir(root / VERSION) / name
        shutil.move(Path(draft, _INSIDE, name), file)
    return Program("engine", file, OURS, VERSION)
