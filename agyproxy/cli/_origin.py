"""Where this agyproxy was installed from, which is where its fixes are too."""

import contextlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

import attrs

from agyproxy.antigravity.machine import Machine
from agyproxy.errors import UserError

FIX_PREFIX = "antigravity-fix-"
_ARCHIVES = (".whl", ".zip", ".tar.gz")


@attrs.frozen
class Published:
    """The index, for a core that was published there together with its fixes."""

    version: str

    def core(self, extra: str = "") -> str:
        return f"agyproxy{extra}=={self.version}"

    def for_uvx(self, fixes: Iterable[str]) -> list[str]:
        return ["--from", self.core("[all]")]

    def fix(self, name: str) -> list[str]:
        return [f"{FIX_PREFIX}{name}=={self.version}"]


@attrs.frozen
class Origin:
    """A git repository, a folder, or an archive such as a wheel."""

    #: As pip takes it: a git URL starts with `git+`, and may end with `@commit`.
    url: str
    subdirectory: str = ""
    editable: bool = False

    @classmethod
    def of_core(cls) -> Self | Published:
        core = metadata.distribution("agyproxy")
        record = core.read_text("direct_url.json")
        if record is None:
            # Only the published build names its fixes by version, and not by folder.
            if any(re.match(rf"{FIX_PREFIX}[\w-]+==", each) for each in core.requires or ()):
                return Published(core.version)
            raise UserError(
                "The installer left no record of where agyproxy came from. Say where with "
                "`agyproxy fixes add --from SOURCE`: its git URL, a clone, or a folder of wheels."
            )
        direct = json.loads(record)
        url = direct["url"]
        if vcs := direct.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        editable = direct.get("dir_info", {}).get("editable", False)
        return cls(url, direct.get("subdirectory", ""), editable)

    @classmethod
    def named(cls, source: str) -> Self:
        if "://" not in source:
            return cls(Path(source).expanduser().absolute().as_uri())
        archive = source.endswith(_ARCHIVES)
        return cls(source if archive or source.startswith("git+") else f"git+{source}")

    def core(self, extra: str = "") -> str:
        """The requirement for agyproxy. With an address, it never goes to an index."""
        fragment = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"agyproxy{extra} @ {self.url}{fragment}"

    def for_uvx(self, fixes: Iterable[str]) -> list[str]:
        """uvx's options for agyproxy with its fixes."""
        if not urlsplit(self.url).path.endswith(_ARCHIVES):
            return ["--from", self.core("[all]")]
        # In an archive, `all` names the folders of the machine that built it.
        options = ["--from", self.core()]
        for name in fixes:
            with contextlib.suppress(UserError):  # Its wheel is not beside the core's.
                options += ["--with", self.fix(name)[-1]]
        return options

    def fix(self, name: str) -> list[str]:
        """The installer's arguments for one of our fixes. They never make it search an index."""
        distribution = FIX_PREFIX + name
        inside = f"{self.subdirectory}/fixes/{name}".lstrip("/")
        stem = distribution.replace("-", "_")
        wheel = f"{stem}-{metadata.version('agyproxy')}-py3-none-any.whl"
        address = urlsplit(self.url)
        if address.scheme == "file":
            place = Path(url2pathname(address.path))
            if (place / inside).is_dir():
                return [*(["--editable"] if self.editable else []), str(place / inside)]
            folder = place if place.is_dir() else place.parent
            for found in [folder / wheel, *sorted(folder.glob(f"{stem}-*.whl"), reverse=True)]:
                if found.is_file():
                    return [str(found)]
            if place.suffix == ".whl" or not place.is_file():
                raise UserError(
                    f"Can't find {distribution} at {place}. Say where it is with `agyproxy fixes "
                    "add --from SOURCE`: a git URL, a clone, or a folder of wheels."
                )
        # No `NAME @` in front: pip 23 refuses that for a `git+file` URL.
        if self.url.endswith(".whl"):
            return [f"{self.url.rpartition('/')[0]}/{wheel}"]
        return [f"{self.url}#subdirectory={inside}"]


def launcher(machine: Machine, fixes: Iterable[str] = ()) -> tuple[str, ...]:
    """The command, by absolute path, that will start this agyproxy from an editor."""
    if is_temporary() and (uv := find_uv(machine)):
        return (str(uv), "tool", "run", *Origin.of_core().for_uvx(fixes), "agyproxy")
    installed = Path(sysconfig.get_path("scripts"), machine.executable("agyproxy"))
    # The name that was run comes first: pipx's and uv's links outlive a reinstall.
    for script in (Path(os.path.abspath(sys.argv[0])), installed):
        if script.name == installed.name and script.is_file():
            return (str(script),)
    return (sys.executable, "-P", "-m", "agyproxy")


def is_temporary() -> bool:
    """Whether this environment is one that `uvx` keeps in its cache, and may delete."""
    return re.fullmatch(r"(archive|environments)-v\d+", Path(sys.prefix).parent.name) is not None


def find_uv(machine: Machine) -> Path | None:
    name = machine.executable("uv")
    places = [
        machine.folder("UV"),
        machine.which("uv"),
        machine.under_home(".local/bin", name),
        machine.under_home(".cargo/bin", name),
    ]
    return next((place for place in places if place and place.is_file()), None)
