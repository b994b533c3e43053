import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import types
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy.antigravity import channels, find, hardware, install, releases
from agyproxy.antigravity.known_releases import known_releases
from agyproxy.antigravity.machine import Machine
from agyproxy.cli.kernel import command
from agyproxy.errors import UserError
from tests.install.mirror import HARNESS, KERNEL, kernel_archive, zipped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the releases are shell scripts")


def kernel(*arguments, input=None):
    return CliRunner().invoke(command, arguments, input=input, catch_exceptions=False).output


def running_version(channel="kernel"):
    """Start what agyproxy would start."""
    launch = channels.choose(channel, None, {"HOME": os.environ["HOME"]})
    return subprocess.check_output(launch.argv, text=True).strip()


def leftovers():
    return sorted(set(os.listdir(find.own_folder("kernel"))) - {".lock"})


def test_install_list_and_remove(mirror):
    for version in ("9.9.0", "9.10.0"):
        mirror.publish(version)
        assert releases.TERMS in kernel("install", input="y\n")
        assert running_version() == version
    assert os.access(find.own_folder("kernel") / "9.10.0" / HARNESS, os.X_OK)
    assert "already installed" in kernel("install")
    listed = [(row["version"], row["in_use"]) for row in json.loads(kernel("list", "--json"))]
    assert listed[:2] == [("9.10.0", True), ("9.9.0", False)]
    for version in ([], [".."]):
        with pytest.raises(UserError, match=r"9\.10\.0, 9\.9\.0"):
            kernel("remove", *version)
    kernel("remove", "9.10.0")
    assert (running_version(), leftovers()) == ("9.9.0", ["9.9.0"])
    assert not any(path.startswith("/origin") for path, _ in mirror.requests)


def test_without_a_mirror_the_registry_says_where_the_archive_is(mirror, monkeypatch):
    monkeypatch.delenv("AGYPROXY_MIRROR")
    monkeypatch.setattr(releases, "REGISTRY", f"{mirror.url}/registry.json")
    mirror.publish("9.0.0")
    kernel("install", "--yes")
    assert mirror.requests[-1][0].startswith("/origin/")
    assert running_version() == "9.0.0"


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_is_downloaded_until_the_terms_are_accepted(mirror, answer):
    mirror.publish("9.0.0")
    with pytest.raises(UserError, match="terms were not accepted"):
        kernel("install", input=answer)
    assert mirror.archive_requests() == []


def test_a_wrong_hash_is_refused_whatever_the_flags(mirror):
    mirror.publish("9.0.0", sha256="0" * 64)
    with pytest.raises(UserError, match="its hash is not"):
        kernel("install", "--yes", "--allow-unverified")
    assert leftovers() == []


def test_our_table_overrules_a_mirror(mirror):
    mirror.publish("1.5.2")
    with pytest.raises(UserError, match="given as both"):
        kernel("install", "--yes")
    with pytest.raises(UserError, match="its hash is not"):
        kernel("install", "1.5.2", "--yes")


def test_a_release_with_no_hash_needs_consent_of_its_own(mirror):
    archive = mirror.publish("9.0.0", sha256=None)
    for arguments, answers in [(["--yes"], "y\n"), ([], "y\nn\n")]:
        with pytest.raises(UserError, match="--allow-unverified"):
            kernel("install", *arguments, input=answers)
    for arguments, answers in [
        ([], "y\ny\n"),
        (["--yes", "--allow-unverified"], ""),
        (["--yes", "--sha256", hashlib.sha256(archive).hexdigest().upper()], ""),
    ]:
        kernel("install", *arguments, input=answers)
        assert running_version() == "9.0.0"
        kernel("remove")


def test_a_hash_that_came_over_plain_http_does_not_count():
    for url, counts in [("http://mirror.invalid/r", False), ("https://mirror.invalid/r", True)]:
        response = httpx.Response(200, request=httpx.Request("GET", url))
        assert releases._vouched(response, "ab") == ("ab" if counts else None)


@pytest.mark.parametrize("registry", [None, b"<html>", b"[]", b'{"agents": [1]}'])
def test_without_a_usable_registry_the_newest_known_release_is_taken(mirror, registry):
    mirror.files["/registry.json"] = registry
    release = releases.resolve("kernel", mirror=mirror.url)
    assert release.version == known_releases()[0].version
    assert release.digest == release.known.sha256
    assert "registry.json" in release.remark


def test_a_version_cannot_name_another_folder(mirror):
    mirror.publish("../../9.0.0")
    assert "not a version" in releases.resolve("kernel", mirror=mirror.url).remark
    with pytest.raises(UserError, match="not a version"):
        kernel("install", "../9.0.0")


def test_a_mirrors_password_is_not_shown(mirror):
    with pytest.raises(UserError, match="HTTP 404") as caught:
        kernel("install", "1.5.2", "-y", "--mirror", mirror.url.replace("//", "//me:secret@"))
    assert "secret" not in str(caught.value)


def test_a_broken_download_resumes_within_a_run_and_in_the_next(mirror):
    mirror.publish("9.0.0")
    mirror.cuts = [1000, 500, 0, 0, 0]
    with pytest.raises(UserError, match="again to resume"):
        kernel("install", "--yes")
    kernel("install", "--yes")
    assert mirror.archive_requests() == [0, 1000, 1500, 1500, 1500, 1500]
    assert (running_version(), leftovers()) == ("9.0.0", ["9.0.0"])


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_spoiled_partial_download_is_fetched_afresh(mirror, size):
    mirror.publish("9.0.0")
    find.own_folder("kernel").mkdir(parents=True)
    (find.own_folder("kernel") / ".9.0.0.part").write_bytes(b"x" * size)
    kernel("install", "--yes")
    assert mirror.archive_requests() == [size, 0]


#: Installs a release, and dies without any clean-up at the nth line that the installer runs.
KILLED_INSTALL = """
import os, sys
from agyproxy.antigravity import install, releases
from agyproxy.antigravity.machine import Machine
from agyproxy.errors import UserError

release = releases.resolve("kernel", mirror=sys.argv[1])
lines = int(sys.argv[2])

def trace(frame, event, argument):
    global lines
    if not frame.f_code.co_filename.endswith(("/install.py", "/download.py", "/unpack.py")):
        return None
    lines -= event == "line"
    if lines < 0:
        os._exit(9)
    return trace

sys.settrace(trace)
install.install(release, Machine({}), lambda *progress: None)
"""


def test_an_interrupted_download_or_install_leaves_a_working_kernel(mirror, monkeypatch):
    @settings(max_examples=15)
    @given(
        st.lists(st.integers(0, 19_000) | st.just(0), max_size=6),
        st.booleans(),
        st.booleans(),
        st.sampled_from(range(140)),
    )
    def check(cuts, ranges, compress, lines):
        with tempfile.TemporaryDirectory() as home:
            monkeypatch.setenv("AGYPROXY_HOME", home)
            mirror.publish("9.0.0")
            kernel("install", "--yes")
            mirror.publish("9.1.0")
            mirror.cuts, mirror.ranges, mirror.compress = cuts, ranges, compress
            arguments = [sys.executable, "-c", KILLED_INSTALL, mirror.url, str(lines)]
            result = subprocess.run(arguments, capture_output=True, text=True)
            assert result.returncode in (0, 9) or "UserError" in result.stderr
            assert install.installed("kernel", running_version(), Machine({}))
            assert install.installed("kernel", "9.0.0", Machine({}))
            mirror.cuts = []
            kernel("install", "--yes")
            assert running_version() == "9.1.0"

    check()


def test_racing_installs_download_once(mirror):
    mirror.publish("9.0.0")
    arguments = [sys.executable, "-c", KILLED_INSTALL, mirror.url, "100000"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(subprocess.call, [arguments] * 3)) == [0, 0, 0]
    assert (mirror.archive_requests(), leftovers()) == ([0], ["9.0.0"])


def test_a_damaged_install_is_replaced(mirror):
    mirror.publish("9.0.0")
    kernel("install", "--yes")
    (harness := find.own_folder("kernel") / "9.0.0" / HARNESS).unlink()
    kernel("install", "--yes")
    assert harness.exists()


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        *(
            (zipped({KERNEL: "", HARNESS: "", name: "x"}), "lead outside")
            for name in ["../x", "a/../../x", "..\\x", "/x", "C:x", link("x")]
        ),
        (zipped({KERNEL: ""}), f"lacks {HARNESS}"),
        (b"<html>", "damaged"),
        (kernel_archive("9.0.0").replace(b"filler", b"killer", 1), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_leaves_nothing(mirror, archive, message):
    mirror.publish("9.0.0", archive)
    with pytest.raises(UserError, match=message):
        kernel("install", "--yes")
    assert leftovers() == []


def test_disk_space_and_cpu_are_checked_before_the_download(mirror, monkeypatch):
    monkeypatch.setattr(hardware, "target", lambda: "linux-x86_64")
    mirror.publish("9.0.0")
    hardware.CPU_INFO.write_text("flags : sse2 avx_vnni\n")
    with pytest.raises(UserError, match="AVX"):
        kernel("install", "--yes")
    hardware.CPU_INFO.write_text("flags : sse2 avx\n")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=5e8))
    with pytest.raises(UserError, match="only 500 MB are free"):
        kernel("install", "--yes")
    assert mirror.archive_requests() == []


def test_a_local_archive_is_verified_and_kept(mirror, tmp_path):
    (archive := tmp_path / "agy-acp-server-9.0.0.zip").write_bytes(kernel_archive("9.0.0"))
    with pytest.raises(UserError, match="its hash is not"):
        kernel("install", "1.5.2", "--yes", "--archive", str(archive))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    kernel("install", "--yes", "--archive", str(archive), "--sha256", digest)
    assert (running_version(), mirror.requests, archive.exists()) == ("9.0.0", [], True)


def test_a_pinned_version_is_the_one_installed(mirror, monkeypatch):
    mirror.publish("9.0.0")
    mirror.publish("9.1.0")
    monkeypatch.setenv("AGYPROXY_KERNEL_VERSION", "9.0.0")
    kernel("install", "--yes", "--allow-unverified")
    assert leftovers() == ["9.0.0"]


@pytest.mark.parametrize("packed", [False, True])
def test_agy_is_installed_the_same_way(mirror, packed):
    content = b"#!/bin/sh\necho agy\n"
    if packed:
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
            member = tarfile.TarInfo("../antigravity")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        content = buffer.getvalue()
    build = {"url": f"{mirror.url}/origin/cli", "sha512": hashlib.sha512(content).hexdigest()}
    manifest = {"platforms": {"linux-x64": build, "linux-arm": build}}
    mirror.files = {
        "/agy/latest": b"1.5.13\n",
        "/agy/1.5.13/manifest.json": json.dumps(manifest).encode(),
        "/agy/1.5.13/cli": content,
    }
    kernel("install", "--agy", "--yes")
    assert running_version("cli") == "agy"
    kernel("remove", "--agy")
    assert not list(Path(find.own_folder("agy")).glob("*/agy"))
