"""Work out which archive to install, where it is, and what its hash must be."""

import hashlib
import re
from pathlib import Path
from typing import Any

import attrs
import httpx

from agyproxy.antigravity import download, hardware
from agyproxy.antigravity.find import Kind
from agyproxy.antigravity.known_releases import KnownRelease, known_releases
from agyproxy.antigravity.versions import find_version
from agyproxy.errors import UserError

TERMS = "https://antigravity.google/terms"
REGISTRY = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json"
KERNEL_ARCHIVES = "https://dl.google.com/agy-extensions/releases"
AGY_RELEASES = "https://storage.googleapis.com/antigravity-public/antigravity-cli"

# A version becomes the name of a folder.
_VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9}){1,3}(?:-[0-9A-Za-z.]{0,30}[0-9A-Za-z])?"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, httpx.InvalidURL)


def _valid_version(version: str) -> str:
    if not re.fullmatch(_VERSION, version):
        raise UserError(f"{version!r} is not a version. One looks like 1.5.2.")
    return version


def _valid_digest(digest: str | None) -> str | None:
    if digest and not re.fullmatch("[0-9a-f]{64}|[0-9a-f]{128}", digest.lower()):
        raise UserError(f"{digest!r} is not a SHA-256 or SHA-512 hash in hex.")
    return digest.lower() if digest else None


def terms_of(name: str) -> str:
    """What a user must be shown before Google's program is installed."""
    return (
        f"Google's {name} is proprietary software under these terms: {TERMS}\n"
        "They restrict access through third-party software such as agyproxy, and Google may "
        "suspend an account for it."
    )


@attrs.frozen
class Release:
    kind: Kind
    version: str = attrs.field(converter=_valid_version)
    #: An address, or an archive on this machine.
    source: str | Path
    #: SHA-256 or SHA-512, in hex. None if nobody vouches for the archive.
    digest: str | None = attrs.field(converter=_valid_digest)
    known: KnownRelease | None = None
    #: Something about how it was chosen that the user should hear.
    remark: str | None = None

    def matches(self, archive: Path) -> bool:
        if self.digest is None:
            return True
        return _hash(archive, "sha256" if len(self.digest) == 64 else "sha512") == self.digest


def resolve(
    kind: Kind,
    version: str | None = None,
    *,
    mirror: str | None = None,
    archive: Path | None = None,
    digest: str | None = None,
) -> Release:
    """The release of that version, or the newest. With a mirror, no other host is asked."""
    version = version and _valid_version(version)
    if archive:
        release = _local(kind, version, archive)
    elif kind == "kernel":
        release = _kernel(version, mirror and mirror.rstrip("/"))
    else:
        release = _agy(version, mirror and mirror.rstrip("/"))
    known = _known(release.version) if kind == "kernel" else None
    digests = [known.sha256 if known else None, _valid_digest(digest), release.digest]
    best = next(filter(None, digests), None)
    if best and any(other and len(other) == len(best) and other != best for other in digests):
        raise UserError(
            f"Refusing {kind} {release.version}: its hash is given as both "
            f"{' and '.join(dict.fromkeys(filter(None, digests)))}."
        )
    return attrs.evolve(release, digest=best, known=known)


def _known(version: str | None) -> KnownRelease | None:
    """This machine's row for `version`, or its newest row."""
    rows = (row for row in known_releases() if row.target == hardware.target())
    return next((row for row in rows if version in (None, row.version)), None)


def _kernel(version: str | None, mirror: str | None) -> Release:
    if version and _known(version):
        return _kernel_by_name(version, mirror)
    try:
        listed = _listed_kernel(mirror)
    except UserError as error:
        newest = _known(None)
        assert newest is not None
        fallback = version or newest.version
        remark = f"{error} Trying {fallback} at its usual address."
        return attrs.evolve(_kernel_by_name(fallback, mirror), remark=remark)
    return _kernel_by_name(version, mirror) if version and version != listed.version else listed


def _listed_kernel(mirror: str | None) -> Release:
    address = f"{mirror}/registry.json" if mirror else REGISTRY
    response = download.get(address)
    try:
        agent = {agent["id"]: agent for agent in response.json()["agents"]}["antigravity-acp"]
        build = agent["distribution"]["binary"][hardware.target().replace("arm64", "aarch64")]
        source = _mirrored(build["archive"], mirror)
        return Release("kernel", agent["version"], source, _vouched(response, build.get("sha256")))
    except _MALFORMED:
        raise _not_listed(address, "kernel") from None


def _kernel_by_name(version: str, mirror: str | None) -> Release:
    target = hardware.target()
    system = target.partition("-")[0].replace("darwin", "macos")
    build = f"agy_acp_server_{version}" if version.startswith("1.1.") else version
    address = f"{KERNEL_ARCHIVES}/{system}/agy-acp-server-{build}-{target}.zip"
    return Release("kernel", version, _mirrored(address, mirror), None)


def _agy(version: str | None, mirror: str | None) -> Release:
    base = f"{mirror}/agy" if mirror else AGY_RELEASES
    version = version or _valid_version(download.get(f"{base}/latest").text.strip()[:80])
    address = f"{base}/{version}/manifest.json"
    response = download.get(address)
    try:
        key = hardware.target().replace("x86_64", "x64").replace("arm64", "arm")
        build = response.json()["platforms"][key]
        source = _mirrored(build["url"], mirror and f"{base}/{version}")
        digest = _vouched(response, build.get("sha512") or build.get("sha256"))
        return Release("agy", version, source, digest)
    except _MALFORMED:
        raise _not_listed(address, "agy") from None


def _local(kind: Kind, version: str | None, archive: Path) -> Release:
    if kind == "kernel":
        digest = _hash(archive, "sha256")
        for row in known_releases():
            if row.sha256 == digest and row.target != hardware.target():
                raise UserError(f"{archive} is for {row.target}, not {hardware.target()}.")
            if row.sha256 == digest:
                version = version or row.version
    version = version or find_version(archive.name)
    if version is None:
        raise UserError(f"Which version is {archive.name}? Give it as an argument.")
    return Release(kind, version, archive, None)


def _mirrored(address: str, mirror: str | None) -> str:
    name = httpx.URL(address).path.rpartition("/")[2]
    return f"{mirror}/{name}" if mirror else address


def _vouched(response: httpx.Response, digest: Any) -> Any:
    """A hash counts only if nobody on the way could have swapped it along with the archive."""
    hops = (hop.url for hop in (*response.history, response))
    safe = all(url.scheme == "https" or url.host in download.LOOPBACK for url in hops)
    return digest if safe else None


def _not_listed(address: str, kind: Kind) -> UserError:
    return UserError(f"{download.shown(address)} lists no {kind} for {hardware.target()}.")


def _hash(file: Path, algorithm: str) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()
