"""Windows Python under Wine, set up once in `.nox/wine` or `$AGYPROXY_WINE`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(os.environ.get("AGYPROXY_WINE", ".nox/wine")).absolute()
PYTHON = FOLDER / "Program Files"  # Every check meets a space in the path.
_VERSION = "3.12"
_PACKAGES = PYTHON / "Lib/site-packages"
_UV = [sys.executable, "-m", "uv", "--quiet"]
_TOOLS = ["pip", "hypothesis", "jsonschema", "pytest", "pytest-timeout", "pytest-trio"]
# Later builds need bcryptprimitives.dll, which Wine 8 lacks.
_TOOLS += ["rpds-py==0.18.0"]
_LIBRARIES = [
    # No offers to download Mono and Gecko, no menu entries, and no debugger after a crash.
    "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d",
    # The mount manager would be asked at each `stat`, which is slow.
    "mountmgr.sys=d",
    # Microsoft's C library comes with Python. Wine's own gives no reason for a refused lock.
    "ucrtbase=n,b",
]


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def _environment():
    folders = (PYTHON, PYTHON / "Library/bin", PYTHON / "Scripts")
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(FOLDER),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(FOLDER / "prefix"),
        "WINEPATH": ";".join(map(windows_path, folders)),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": ";".join(_LIBRARIES),
    }


def run(*command, cwd=None, inside=()):
    """Run a Windows program, and return its status. Wine needs pipes for its standard streams."""
    with subprocess.Popen(
        [*inside, "wine", *map(str, command)],
        cwd=cwd,
        env=_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        process.stdin.close()
        while data := process.stdout.read1():
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
    return process.returncode


def python(*arguments, **options):
    return run(PYTHON / "python.exe", *arguments, **options)


def install_python():
    if not shutil.which("wine"):
        sys.exit("Install Wine. On Debian: apt-get install --no-install-recommends wine wine64")
    if not (PYTHON / "python.exe").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"Install micromamba, or put Python {_VERSION} for Windows in {PYTHON}.")
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "--platform", "win-64"]
        subprocess.run([*create, "-p", PYTHON, f"python={_VERSION}"], check=True)
    # This module fails under Wine. Without it, `platform` asks in another way.
    (PYTHON / "DLLs/_wmi.pyd").unlink(missing_ok=True)
    if not (FOLDER / "prefix/system.reg").exists() and run("winecfg", "-v", "win10"):
        sys.exit("Wine could not be set up.")


def install_project():
    """Build the wheels, and install them with what they and the tests need."""
    with tempfile.TemporaryDirectory(dir=FOLDER) as built:
        subprocess.run([*_UV, "build", "--all-packages", "--wheel", "-o", built], check=True)
        wheels = sorted(Path(built).glob("*.whl"))
        target = ["--target", _PACKAGES, "--python-platform", "x86_64-pc-windows-msvc"]
        target += ["--python-version", _VERSION, "--link-mode", "copy"]
        again = [f"--reinstall-package={wheel.name.partition('-')[0]}" for wheel in wheels]
        subprocess.run([*_UV, "pip", "install", *target, *again, *wheels, *_TOOLS], check=True)
        # Wine doesn't know the request by which Trio checks a socket for layered providers.
        trio = _PACKAGES / "trio/_core/_io_windows.py"
        trio.write_bytes(trio.read_bytes().replace(b"SIO_BSP_HANDLE_SELECT", b"SIO_BASE_HANDLE"))
        # Only an installer that runs on Windows writes agyproxy.exe.
        if not (PYTHON / "Scripts/agyproxy.exe").exists():
            options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--ignore-installed"]
            if python("-m", "pip", "install", *options, windows_path(wheels[0])):
                sys.exit("pip could not install agyproxy under Wine.")


def copy_tests():
    """The project without its packages, so that only the installed ones can be imported."""
    copy = FOLDER / "project"
    shutil.rmtree(copy, ignore_errors=True)
    unwanted = shutil.ignore_patterns("antigravity_fix_*", "node_modules", "__pycache__")
    for name in ("tests", "fixes", "examples", "docs"):
        shutil.copytree(name, copy / name, ignore=unwanted)
    for name in ("conftest.py", "pyproject.toml", "README.md"):
        shutil.copy(name, copy)
    return copy
