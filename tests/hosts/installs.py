"""The hosts and their Node.js, installed once in `.nox/host-programs` or `$AGYPROXY_HOSTS`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("AGYPROXY_HOSTS", ".nox/host-programs")).absolute()
NODE = FOLDER / "node/bin"
_PACKAGES = {
    "pi": ["@earendil-works/pi-coding-agent@1.11.0"],
    "omp": [
        "--omit=optional",
        "@oh-my-pi/pi-coding-agent@18.2.3",
        "@oh-my-pi/pi-natives-linux-x64@18.2.3",
        "@oven/bun-linux-x64@1.5.0",
    ],
    "openclaw": ["openclaw@2026.9.6"],
}
NAMES = tuple(_PACKAGES)


def command(name):
    modules = FOLDER / name / "node_modules"
    runtime = modules / "@oven/bun-linux-x64/bin/bun" if name == "omp" else NODE / "node"
    return [str(runtime), str(modules / ".bin" / name)]


def install(name):
    if not (NODE / "node").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"Install micromamba, or put Node.js 24 in {NODE.parent}.")
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", NODE.parent]
        subprocess.run([*create, "nodejs=24"], check=True)
    if not Path(command(name)[1]).exists():
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", FOLDER / name]
        env = os.environ | {"PATH": f"{NODE}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run([NODE / "npm", "install", *options, *_PACKAGES[name]], env=env, check=True)
