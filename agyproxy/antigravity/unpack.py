"""Unpack a release into an empty folder. Only plain files are made, and only inside it."""

import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from agyproxy.antigravity import find, hardware
from agyproxy.antigravity.machine import Machine
from agyproxy.errors import UserError

_MAX_BYTES = 8 * 10**9
_AGY_NAMES = ("antigravity", "agy", "cli")


def unpack(kind: find.Kind, archive: Path, folder: Path, machine: Machine) -> None:
    try:
        if kind == "kernel":
            _unzip(archive, folder, find.required_files(kind, machine))
        else:
            _extract_agy(archive, folder / find.file_name(kind, machine))
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"The archive is damaged: {error}.") from None


def _unzip(archive: Path, folder: Path, required: list[str]) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = [member for member in zipped.infolist() if not member.is_dir()]
        for member in members:
            # Windows reads the most into a name: drives, and both kinds of slash.
            name = PureWindowsPath(member.filename)
            if name.anchor or ".." in name.parts or stat.S_ISLNK(member.external_attr >> 16):
                raise UserError(f"Refusing the archive: {member.filename!r} could lead outside it.")
        names = {str(PurePosixPath(member.filename)) for member in members}
        if missing := [name for name in required if name not in names]:
            raise UserError(f"The archive is no kernel for this machine: it lacks {missing[0]}.")
        _check_size(folder, sum(member.file_size for member in members))
        for member in members:
            with zipped.open(member) as source:
                _write(source, folder / member.filename)


def _extract_agy(archive: Path, file: Path) -> None:
    """`agy` comes as the bare program, or as a tar.gz that holds it under one of three names."""
    with archive.open("rb") as bare:
        compressed = bare.read(2) == b"\x1f\x8b"
        bare.seek(0)
        if not compressed:
            return _write(bare, file)
        with tarfile.open(fileobj=bare) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name.removesuffix(".exe")
                if member.isfile() and name in _AGY_NAMES and (source := tar.extractfile(member)):
                    _check_size(file.parent, member.size)
                    return _write(source, file)
    raise UserError("The archive holds no `agy` program.")


def _check_size(folder: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise UserError(f"Refusing the archive: it unpacks to over {_MAX_BYTES // 10**9} GB.")
    hardware.check_space(folder, size)


def _write(source: IO[bytes], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        shutil.copyfileobj(source, stream, 2**20)
        stream.flush()
        # Else a power cut could leave the finished folder holding empty files.
        os.fsync(stream.fileno())
    file.chmod(0o755)
