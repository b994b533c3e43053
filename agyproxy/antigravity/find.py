"""Find Google's two programs, wherever agyproxy, an editor or another adapter has put them.

This runs at every start, so it only lists a few folders. It never runs what it finds.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import attrs

from agyproxy import paths
from agyproxy.antigravity.machine import Machine, is_executable
from agyproxy.antigravity.versions import find_version, version_key

#: The managed ACP server, the `agy` command line, or the engine in Google's open-source package.
Kind = Literal["kernel", "agy", "engine"]

OURS = "agyproxy"

_SYSTEM_FOLDERS = (Path("/opt/homebrew/bin"), Path("/usr/local/bin"))
# paseo-agy-acp keeps a kernel with Google's model gating patched out in a folder of this name.
_PATCHED_FOLDER = "paseo-agy-acp-kernel-compat"
_RUNS_AGYPROXY = (
    rb"""(?mx) ^[^#\n]* (?: agyproxy\.cli | (?:-m|uvx\ .*)\ agyproxy (?:\s|$) )"""
    rb"""| ^\s* (?:exec\s+)? (?: "(?:[^"\n]*/)?agyproxy" | (?:[^\s=]*/)?agyproxy ) (?:\s|$)"""
)


@attrs.frozen
class Program:
    kind: Kind
    path: Path
    #: Who installed it, or how it was named.
    origin: str
    version: str | None = None


def file_name(kind: Kind, machine: Machine) -> str:
    if kind == "agy":
        return machine.executable("agy")
    if kind == "engine":
        return machine.executable("localharness")
    return "agy_acp_server.exe" if machine.windows else "agy_acp_server.par"


def required_files(kind: Kind, machine: Machine) -> list[str]:
    """The program, and for a kernel the harness that it runs each session in."""
    harness = [machine.executable("localharness_external")] if kind == "kernel" else []
    return [file_name(kind, machine), *harness]


def own_folder(kind: Kind) -> Path:
    """Where agyproxy installs a program: one subfolder for each version."""
    return paths.data_dir() / "programs" / kind


def kernels(machine: Machine) -> list[Program]:
    """Every unmodified kernel, newest first. Of equals, agyproxy's own comes first."""
    found = list(own_programs("kernel", machine))
    for origin, file, version in _other_kernels(machine):
        if machine.may_run(file) and not unfit(file):
            found += _identified(Program("kernel", file, origin, version))
    return sorted(_distinct(found), key=lambda each: version_key(each.version), reverse=True)


def agys(machine: Machine) -> list[Program]:
    """Every `agy`, best first: agyproxy's own, Google's installer's, then those on PATH."""
    found = list(own_programs("agy", machine))
    installers = [machine.under_home(".gemini/bin"), machine.under_home(".local/bin")]
    if machine.windows and machine.data:
        installers.insert(0, machine.data / "agy/bin")
    for origin, folder in [*(("Google", each) for each in installers), *_bin_folders(machine)]:
        if folder and machine.may_run(file := folder / file_name("agy", machine)):
            found += [] if unfit(file) else [Program("agy", file, origin)]
    return _distinct(found)


def own_programs(kind: Kind, machine: Machine) -> Iterator[Program]:
    """What agyproxy has installed, newest first."""
    try:
        folders = _subfolders(own_folder(kind), r"\d.*")
    except paths.NoHomeError:
        return
    for folder in sorted(folders, key=lambda each: version_key(each.name), reverse=True):
        if is_executable(file := folder / file_name(kind, machine)):
            yield Program(kind, file, OURS, folder.name)


def unfit(file: Path) -> str | None:
    """Why `file` must never be launched as Google's program, if there is such a reason."""
    real = Path(os.path.realpath(file))
    if _PATCHED_FOLDER in (*file.parts, *real.parts):
        return "is a copy that another adapter has modified"
    if real.stem == "agyproxy" or _is_our_launcher(real):
        return "is agyproxy itself"
    return None


def _is_our_launcher(file: Path) -> bool:
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            start = stream.read(4096)
        if start.startswith(b"#!"):
            return re.search(_RUNS_AGYPROXY, start) is not None
        return file.samefile(sys.argv[0])
    except OSError:
        return False


def _other_kernels(machine: Machine) -> Iterator[tuple[str, Path, str | None]]:
    """Each place where someone else may have put a kernel, and the version that the place names."""
    name = file_name("kernel", machine)
    for origin, folder in _versioned_folders(machine):
        yield origin, folder / name, find_version(folder.name)
    for origin, place in [
        ("refined-antigravity-acp", machine.under_home(".local/share/antigravity-acp")),
        ("pi", machine.under_home(".local/opt/agy-acp/current")),
        *_bin_folders(machine),
    ]:
        if place:
            yield origin, place / name, None


def _versioned_folders(machine: Machine) -> Iterator[tuple[str, Path]]:
    zed = machine.data and machine.data / ("zed" if machine.platform == "linux" else "Zed")
    for data in (zed, machine.under_home(".var/app/dev.zed.Zed/data/zed")):
        agents = data and data / "external_agents/registry/antigravity-acp"
        yield from (("Zed", folder) for folder in _subfolders(agents, "v_.*"))
    for ide in _subfolders(machine.cache and machine.cache / "JetBrains", ".*"):
        agents = ide / "acp-agents/antigravity-acp"
        yield from (("JetBrains", folder) for folder in _subfolders(agents, r"\d.*"))
    # The pattern leaves out that adapter's half-finished installs, named VERSION.install-XXXX.
    for folder in _subfolders(machine.under_home(".local/opt"), r"agy-acp-server-[\w.]+"):
        yield "paseo-agy-acp", folder


def _bin_folders(machine: Machine) -> list[tuple[str, Path]]:
    # An editor started from the desktop lacks the shell's PATH.
    system = () if machine.windows else _SYSTEM_FOLDERS
    return [("PATH", folder) for folder in (*machine.search_path(), *system)]


def _identified(kernel: Program) -> Iterator[Program]:
    """The kernel, with the version that its size reveals. Nothing if its size belies its folder."""
    from agyproxy.antigravity.known_releases import known_releases

    size = kernel.path.stat().st_size
    versions = {release.server_bytes: release.version for release in known_releases()}
    if size in versions:
        yield attrs.evolve(kernel, version=versions[size])
    elif kernel.version not in versions.values():
        yield kernel


def _subfolders(folder: Path | None, pattern: str) -> list[Path]:
    if folder is None:
        return []
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [folder / name for name in names if re.fullmatch(pattern, name)]


def _distinct(programs: Iterable[Program]) -> list[Program]:
    first: dict[str, Program] = {}
    for program in programs:
        first.setdefault(os.path.realpath(program.path), program)
    return list(first.values())
