"""The hashes and sizes of Google's kernel releases, as far as this version of agyproxy knows."""

import functools
from pathlib import Path

import attrs


@attrs.frozen
class KnownRelease:
    version: str
    target: str
    sha256: str
    archive_bytes: int
    server_bytes: int
    harness_bytes: int


@functools.cache
def known_releases() -> tuple[KnownRelease, ...]:
    """Newest first."""
    table = Path(__file__).with_name("releases.tsv").read_text(encoding="ascii")
    rows = (line.split("\t") for line in table.splitlines()[1:])
    return tuple(
        KnownRelease(version, target, sha256, int(archive), int(server), int(harness))
        for version, target, sha256, archive, server, harness in rows
    )
