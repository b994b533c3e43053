"""Install and remove Google's programs in agyproxy's own folder.

A version's folder appears and disappears by one rename, so a start never sees half of one, and
an install that is cut short leaves the other versions as they were.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import apsw

from agyproxy import paths
from agyproxy.antigravity import download, find, hardware
from agyproxy.antigravity.find import Kind, Program
from agyproxy.antigravity.machine import Machine, is_executable
from agyproxy.antigravity.releases import Release
from agyproxy.antigravity.unpack import unpack
from agyproxy.errors import UserError

_MAX_ARCHIVE_BYTES = 4 * 10**9
#: Room for the archive and its contents, where their sizes aren't known.
_USUAL_BYTES = {"kernel": 1_300_000_000, "agy": 400_000_000}
_UNFINISHED = ".unfinished"


def installed(kind: Kind, version: str, machine: Machine) -> Program | None:
    """That version, if agyproxy's copy of it is whole."""
    folder = find.own_folder(kind) / version
    if all(is_executable(folder / name) for name in find.required_files(kind, machine)):
        return Program(kind, folder / find.file_name(kind, machine), find.OURS, version)
    return None


def install(release: Release, machine: Machine, progress: download.Progress) -> Program:
    """Install `release`. The caller has the user's consent to the terms, and to a missing hash."""
    with _exclusive(release.kind) as root:
        # Another install may have finished while this one waited.
        if program := installed(release.kind, release.version, machine):
            return program
        partial = root / f".{release.version}.part"
        for other in set(root.glob(".*.part")) - {partial}:
            other.unlink()
        _check_space(release, partial)
        archive = _verified_archive(release, partial, progress)
        (draft := root / _UNFINISHED / "new").mkdir(parents=True)
        try:
            unpack(release.kind, archive, draft, machine)
        except UserError:
            partial.unlink(missing_ok=True)
            raise
        partial.unlink(missing_ok=True)
        if (damaged := root / release.version).exists():
            damaged.rename(draft.with_name("old"))
        draft.rename(root / release.version)
    file = root / release.version / find.file_name(release.kind, machine)
    return Program(release.kind, file, find.OURS, release.version)


def remove(kind: Kind, version: str) -> None:
    with _exclusive(kind) as root:
        (root / version).rename(root / _UNFINISHED)


def _check_space(release: Release, partial: Path) -> None:
    needed = _USUAL_BYTES[release.kind]
    if known := release.known:
        needed = known.archive_bytes + known.server_bytes + known.harness_bytes
    # A local archive takes no new room, and `unpack` checks the exact size of its contents.
    if isinstance(release.source, str):
        received = partial.stat().st_size if partial.exists() else 0
        hardware.check_space(partial.parent, needed - received)


def _verified_archive(release: Release, partial: Path, progress: download.Progress) -> Path:
    if isinstance(release.source, Path):
        if release.matches(release.source):
            return release.source
    elif _download(release, release.source, partial, progress):
        return partial
    raise UserError(
        f"Refusing {download.shown(str(release.source))}: its hash is not {release.digest}, so it "
        "is damaged or is not Google's release. Nothing was installed."
    )


def _download(release: Release, address: str, partial: Path, progress: download.Progress) -> bool:
    if release.digest is None:
        # Nothing could tell whether an earlier run's bytes belong to this file.
        partial.unlink(missing_ok=True)
    resumed = partial.exists()
    size = release.known.archive_bytes if release.known else None
    download.fetch(address, partial, size=size, limit=size or _MAX_ARCHIVE_BYTES, progress=progress)
    if release.matches(partial):
        return True
    partial.unlink()
    return resumed and _download(release, address, partial, progress)


@contextlib.contextmanager
def _exclusive(kind: Kind) -> Iterator[Path]:
    """Hold the folder of `kind` against other processes, and sweep what a killed one left."""
    root = find.own_folder(kind)
    try:
        paths.private_dir(paths.data_dir())
        root.mkdir(parents=True, exist_ok=True)
        # SQLite's lock works on every platform, and the system drops it when its holder dies.
        with contextlib.closing(apsw.Connection(os.fspath(root / ".lock"))) as lock:
            lock.set_busy_timeout(200)
            while not _acquire(lock):
                pass
            shutil.rmtree(root / _UNFINISHED, ignore_errors=True)
            try:
                yield root
            finally:
                shutil.rmtree(root / _UNFINISHED, ignore_errors=True)
    except (OSError, apsw.Error) as error:
        raise UserError(f"Can't change {root}: {error}.") from None


def _acquire(lock: apsw.Connection) -> bool:
    """Wait only briefly, since Ctrl-C is not heard inside SQLite."""
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except apsw.BusyError:
        return False
    return True
