import os
import sys
from pathlib import Path

import pytest

from agyproxy.antigravity import find
from agyproxy.antigravity.channels import choose, select
from agyproxy.antigravity.machine import Machine
from agyproxy.errors import UserError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lays out Linux's folders")

KERNEL = "agy_acp_server.par"
SIZE_OF_1_5_2 = 714384320
ZED = "external_agents/registry/antigravity-acp/v_2.0.1_ab12_cd34"


def program(path, text="#!/bin/sh\n", size=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if size:
        os.truncate(path, size)
    path.chmod(0o755)
    return path


@pytest.fixture
def environ(scratch_home, monkeypatch):
    monkeypatch.setattr(find, "_SYSTEM_FOLDERS", ())
    return {"HOME": str(scratch_home), "PATH": str(scratch_home / "bin")}


@pytest.mark.parametrize(
    ("platform", "place", "origin"),
    [
        ("linux", f".local/share/agyproxy/programs/kernel/2.0.1/{KERNEL}", "agyproxy"),
        ("linux", f".local/share/zed/{ZED}/{KERNEL}", "Zed"),
        ("linux", f".var/app/dev.zed.Zed/data/zed/{ZED}/{KERNEL}", "Zed"),
        ("darwin", f"Library/Application Support/Zed/{ZED}/{KERNEL}", "Zed"),
        ("win32", f"AppData/Local/Zed/{ZED}/agy_acp_server.exe", "Zed"),
        ("linux", f".cache/JetBrains/Rider/acp-agents/antigravity-acp/2.0.1/{KERNEL}", "JetBrains"),
        ("linux", f".local/opt/agy-acp-server-2.0.1/{KERNEL}", "paseo-agy-acp"),
        ("linux", f".local/share/antigravity-acp/{KERNEL}", "refined-antigravity-acp"),
        ("linux", f".local/opt/agy-acp/current/{KERNEL}", "pi"),
        ("linux", f"bin/{KERNEL}", "PATH"),
    ],
)
def test_a_kernel_is_found_and_gets_uid_on_linux_only(
    environ, scratch_home, platform, place, origin
):
    kernel = program(scratch_home / place)
    machine = Machine(environ, platform)
    selection = select("auto", None, machine)
    assert (selection.channel, selection.program.origin) == ("kernel", origin)
    flags = ("--uid=",) if platform == "linux" else ()
    assert selection.launch(machine).argv == (str(kernel), *flags)


@pytest.mark.parametrize("folder", ["AppData/Local", "Moved"])
def test_agy_is_found_where_its_windows_installer_puts_it(environ, scratch_home, folder):
    agy = program(scratch_home / folder / "agy/bin/agy.exe")
    moved = {"LOCALAPPDATA": str(scratch_home / folder)} if folder == "Moved" else {}
    assert [each.path for each in find.agys(Machine(environ | moved, "win32"))] == [agy]


def test_the_newest_kernel_wins_unless_a_version_is_pinned(environ, scratch_home):
    old = program(find.own_folder("kernel") / "1.9.0" / KERNEL)
    new = program(scratch_home / ".local/opt/agy-acp-server-1.10.0" / KERNEL)
    program(scratch_home / "bin/agy")
    assert choose("auto", None, environ).argv[0] == str(new)
    assert choose("auto", None, environ | {"AGYPROXY_KERNEL_VERSION": "1.9.0"}).argv[0] == str(old)
    with pytest.raises(UserError, match=r"agyproxy kernel install 1\.3\.0"):
        choose("auto", None, environ | {"AGYPROXY_KERNEL_VERSION": "1.3.0"})


def test_a_kernel_in_an_unnamed_folder_is_known_by_its_size(environ, scratch_home):
    program(scratch_home / "bin" / KERNEL, size=SIZE_OF_1_5_2)
    assert select("auto", None, Machine(environ)).program.version == "1.5.2"


def test_modified_and_half_installed_copies_are_passed_over(environ, scratch_home):
    patched = program(scratch_home / ".local/opt/paseo-agy-acp-kernel-compat/active" / KERNEL)
    (scratch_home / "bin").mkdir()
    (scratch_home / "bin" / KERNEL).symlink_to(patched)
    program(scratch_home / ".local/opt/agy-acp-server-1.5.2" / KERNEL, size=SIZE_OF_1_5_2 + 1)
    program(scratch_home / ".local/opt/agy-acp-server-2.0.0.install-Ab3" / KERNEL)
    assert find.kernels(Machine(environ)) == []
    with pytest.raises(UserError, match="another adapter has modified"):
        choose("auto", patched, environ)


@pytest.mark.parametrize(
    "script",
    [
        "from agyproxy.cli import main",
        'exec agyproxy "$@"',
        'exec "/opt/my tools/agyproxy" "$@"',
        "/usr/bin/agyproxy",
        "exec python3 -m agyproxy",
        'exec uvx --from "agyproxy[all] @ git+URL" agyproxy',
    ],
)
def test_agyproxy_never_launches_itself(environ, scratch_home, script):
    disguised = program(scratch_home / "bin" / KERNEL, f"#!/bin/sh\n{script}\n")
    with pytest.raises(UserError, match="not installed"):
        choose("auto", None, environ)
    with pytest.raises(UserError, match="agyproxy itself"):
        choose("auto", disguised, environ)


def test_a_wrapper_that_only_mentions_agyproxy_is_launched(environ, scratch_home):
    script = "#!/bin/sh\n# for agyproxy\ncd /src/agyproxy\nexec python -m agyproxy.testing.kernel\n"
    wrapper = program(scratch_home / "bin" / KERNEL, script)
    assert choose("auto", None, environ).argv[0] == str(wrapper)


@pytest.mark.parametrize("name", [KERNEL, "agy"])
def test_a_workspace_cannot_supply_the_program(environ, scratch_home, tmp_path, monkeypatch, name):
    for folder in (".", "bin", f"zed/{ZED}"):
        program(tmp_path / folder / name)
    (scratch_home / "bin").symlink_to(tmp_path / "bin")
    monkeypatch.chdir(tmp_path)
    environ["PATH"] += f"::.:bin:{tmp_path}/bin"
    for data in (".", str(tmp_path)):
        with pytest.raises(UserError, match="not installed"):
            choose("auto", None, environ | {"XDG_DATA_HOME": data})


def test_the_home_folder_is_not_a_workspace(environ, scratch_home, monkeypatch):
    kernel = program(scratch_home / "bin" / KERNEL)
    monkeypatch.chdir(scratch_home)
    assert choose("auto", None, environ).argv[0] == str(kernel)


def test_it_works_for_a_user_with_no_home(environ, scratch_home, monkeypatch):
    import pwd

    kernel = program(scratch_home / "bin" / KERNEL)
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])
    launch = choose("auto", None, {"PATH": environ["PATH"]})
    assert (launch.argv[0], launch.env) == (str(kernel), {"PATH": environ["PATH"]})


def test_agy_serves_cli_by_default_and_stream_json_only_when_chosen(environ, scratch_home):
    agy = str(program(scratch_home / ".local/bin/agy"))
    assert choose("auto", None, environ).argv == (agy, "acp")
    bridge = (sys.executable, "-P", "-m", "agyproxy.antigravity.channels.stream_json", agy)
    assert choose("stream-json", None, environ).argv == bridge
    with pytest.raises(UserError, match="`agyproxy kernel install`"):
        choose("kernel", None, environ)


def test_an_explicit_path_beats_what_is_installed(environ, scratch_home, tmp_path):
    kernel = program(find.own_folder("kernel") / "1.5.2" / KERNEL)
    agy, other = program(scratch_home / "bin/agy"), program(tmp_path / "wrapper")
    assert choose("auto", agy, environ).argv == (str(agy), "acp")
    assert choose("auto", Path("agy"), environ).argv == (str(agy), "acp")
    assert choose("auto", other, environ).argv == (str(other), "--uid=")
    assert choose("cli", other, environ).argv == (str(other), "acp")
    environ["AGYPROXY_AGY_PATH"] = str(other)
    assert choose("auto", None, environ).argv == (str(other), "acp")
    assert choose("kernel", None, environ).argv[0] == str(kernel)


def test_mistakes_are_named(environ, tmp_path):
    (tmp_path / "plain").touch()
    for channel, path, message in [
        ("auto", None, "agyproxy setup"),
        ("cli", None, "kernel install --agy"),
        ("kernal", None, "nearest is 'kernel'"),
        ("auto", tmp_path / "absent", "no program at"),
        ("auto", tmp_path, "no program at"),
        ("auto", tmp_path / "plain", "not executable"),
        ("kernel", program(tmp_path / "agy"), "needs agy_acp_server"),
    ]:
        with pytest.raises(UserError, match=message):
            choose(channel, path, environ)
