import json
import os
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from agyproxy import paths
from agyproxy.antigravity.machine import Machine
from agyproxy.cli import _fixes_install, _origin
from agyproxy.cli.setup import command
from agyproxy.editors.catalog import EDITORS
from agyproxy.errors import UserError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lays out Linux's folders")

SCRIPT = "/opt/bin/agyproxy"
PLAIN = {"command": SCRIPT, "args": []}
PASEO = {"extends": "acp", "label": "Antigravity (agyproxy)", "command": [SCRIPT]}
FILES = {
    ".config/zed/settings.json": {"agent_servers": {"agyproxy": {"type": "custom", **PLAIN}}},
    ".paseo/config.json": {"agents": {"providers": {"agyproxy": PASEO}}},
    ".jetbrains/acp.json": {"agent_servers": {"agyproxy": PLAIN}},
    ".config/Code/User/settings.json": {"acp.agents": {"agyproxy": PLAIN}},
    ".acpx/config.json": {"agents": {"agyproxy": {"argv": [SCRIPT]}}},
    ".openclaw/openclaw.json": {"plugins": {"entries": {"agyproxy": {"enabled": True}}}},
}


@pytest.fixture(autouse=True)
def home(scratch_home, monkeypatch, mirror):
    monkeypatch.setenv("PATH", str(scratch_home / "bin"))
    monkeypatch.setattr(_origin, "launcher", lambda machine, fixes: (SCRIPT,))
    monkeypatch.setattr(_fixes_install, "missing_fixes", list)
    mirror.publish("9.0.0")
    return scratch_home


def setup(*arguments, input=None, status=0):
    result = CliRunner().invoke(command, arguments, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def snapshot(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def saved():
    return tomllib.loads((paths.config_dir() / "config.toml").read_text())


def test_installed_editors_are_set_up_once_and_removed_again(home, mirror):
    for name in FILES:
        (home / name).parent.mkdir(parents=True)
    assert '+      "type": "custom",' in setup("--dry-run")
    assert (snapshot(home), mirror.requests) == ({}, [])

    setup("--yes")
    assert {name: json.loads((home / name).read_text()) for name in FILES} == FILES
    assert saved() == {"channel": "kernel"}
    before = snapshot(home)
    assert setup("--yes").count("already set up") == len(FILES)
    assert snapshot(home) == before

    setup("--remove", "--yes")
    assert not any((home / name).exists() for name in FILES)


def test_only_editors_that_are_there_are_touched(home):
    program(home / "bin/acpx")
    setup("--yes", "--no-download")
    assert [name for name in FILES if (home / name).exists()] == [".acpx/config.json"]


def test_no_download_needs_no_kernel_and_installs_no_fix(mirror, monkeypatch):
    monkeypatch.setattr(_fixes_install, "missing_fixes", lambda: ["example"])
    output = setup("zed", "--yes", "--no-download")
    assert "agyproxy fixes add" in output
    assert "not installed" in output
    assert mirror.requests == []


@pytest.mark.parametrize("answers", ["n\nn\n", ""])
def test_nothing_changes_without_a_yes(home, mirror, answers):
    setup("zed", input=answers, status=1)
    assert (snapshot(home), mirror.archive_requests()) == ({}, [])


def test_a_broken_file_is_left_alone_and_stops_no_other_editor(home):
    (zed := home / ".config/zed/settings.json").parent.mkdir(parents=True)
    zed.write_text('{\n  "a" 1\n}')
    assert "line 2, column 7" in setup("zed", "acpx", "--yes", status=1)
    assert list(zed.parent.iterdir()) == [zed]
    assert zed.read_text() == '{\n  "a" 1\n}'
    assert (home / ".acpx/config.json").exists()


@pytest.mark.parametrize(
    ("arguments", "answers", "restarts"),
    [(["--yes"], "y\n", False), ([], "y\n\n", False), ([], "y\ny\n", True)],
)
def test_paseo_is_restarted_only_when_the_user_says_so(home, arguments, answers, restarts):
    program(home / "bin/paseo", f'echo "$@" > {home}/ran')
    setup("paseo", "--no-download", *arguments, input=answers)
    ran = [file.read_text() for file in home.glob("ran")]
    assert ran == (["daemon restart\n"] if restarts else [])


def test_the_saved_channel_outlasts_a_kernel_that_comes_later(home):
    program(home / ".local/bin/agy")
    paths.private_dir(paths.config_dir())
    (paths.config_dir() / "config.toml").write_text("# mine\n[recovery]\nstart_timeout = 5\n")
    setup("zed", "--yes")
    program(home / ".local/share/antigravity-acp/agy_acp_server.par")
    setup("zed", "--yes")
    assert saved() == {"channel": "cli", "recovery": {"start_timeout": 5}}
    assert "# mine" in (paths.config_dir() / "config.toml").read_text()
    setup("zed", "--yes", "--channel", "kernel")
    assert saved()["channel"] == "kernel"


def test_saving_the_channel_keeps_a_bom_and_line_ends(home):
    config = paths.private_dir(paths.config_dir()) / "config.toml"
    config.write_bytes(b'\xef\xbb\xbfmodel = "m"\r\n')
    setup("zed", "--yes")
    assert config.read_bytes() == b'\xef\xbb\xbfmodel = "m"\r\nchannel = "kernel"\r\n'


def test_a_program_on_the_shells_path_is_saved_for_the_editor(home):
    agy = program(home / "bin/agy")
    setup("zed", "--yes")
    assert saved() == {"channel": "cli", "binary_path": str(agy)}
    setup("zed", "--yes", "--channel", "stream-json")
    assert saved() == {"channel": "stream-json", "binary_path": str(agy)}
    setup("zed", "--yes", "--channel", "kernel")
    assert saved() == {"channel": "kernel"}


def test_a_saved_program_that_has_gone_is_replaced(home):
    mine = program(home / "mine")
    setup("zed", "--yes", "-b", str(mine))
    assert saved() == {"channel": "kernel", "binary_path": str(mine)}
    mine.unlink()
    assert "Installed kernel 9.0.0" in setup("zed", "--yes")
    assert saved() == {"channel": "kernel"}


def test_the_editor_gets_the_same_agyproxy_home(home, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HOME", "~/elsewhere")
    setup("jetbrains", "--yes")
    entry = json.loads((home / ".jetbrains/acp.json").read_text())["agent_servers"]["agyproxy"]
    assert entry["env"] == {"AGYPROXY_HOME": str(home / "elsewhere")}


def test_remote_registers_connect_and_never_the_token(home, mirror, monkeypatch):
    monkeypatch.setenv("AGYPROXY_TOKEN", "secret")
    setup("jetbrains", "--yes", "--remote", "wss://box.invalid/acp")
    ((content, _),) = snapshot(home).values()
    entry = {"command": SCRIPT, "args": ["connect", "wss://box.invalid/acp"]}
    assert json.loads(content) == {"agent_servers": {"agyproxy": entry}}
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["zedd"], "nearest is 'zed'"),
        (["--remote", "box:80"], "not a WebSocket URL"),
        (["--remote", "wss://me:secret@box.invalid"], "Keep secrets out"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        setup(*arguments)


def test_editors_configured_in_code_get_a_snippet(home):
    output = setup("neovim", "emacs", "--no-download")
    assert f'commands = {{ default = {{ "{SCRIPT}" }} }}' in output
    assert f'(setq agent-shell-antigravity-acp-command \'("{SCRIPT}"))' in output
    assert snapshot(home) == {}


@pytest.mark.parametrize(
    ("name", "platform", "variables", "place"),
    [
        ("zed", "darwin", {}, ".config/zed/settings.json"),
        ("zed", "win32", {}, "AppData/Roaming/Zed/settings.json"),
        ("zed", "linux", {"XDG_CONFIG_HOME": "relative"}, ".config/zed/settings.json"),
        ("vscode", "darwin", {}, "Library/Application Support/Code/User/settings.json"),
        ("paseo", "linux", {"PASEO_HOME": "~/p"}, "p/config.json"),
        ("openclaw", "linux", {"OPENCLAW_CONFIG_PATH": "~/claw.json"}, "claw.json"),
    ],
)
def test_where_settings_are(home, name, platform, variables, place):
    (editor,) = (editor for editor in EDITORS if editor.name == name)
    assert editor.settings(Machine({**os.environ, **variables}, platform)) == [Path(home, place)]


def printed_by_setup(editor):
    return setup(editor, "--yes", "--no-download")


def test_code_oss_is_set_up_in_its_own_folder(scratch_home):
    (user := scratch_home / ".config/Code - OSS/User").mkdir(parents=True)
    printed_by_setup("vscode")
    assert "agyproxy" in (user / "settings.json").read_text()
    assert not (scratch_home / ".config/Code").exists()


def test_snippets_lead_to_what_was_set_up(monkeypatch, tmp_path):
    monkeypatch.setenv("AGYPROXY_HOME", str(home := tmp_path / "my home"))
    assert f'AGYPROXY_HOME = "{home}",' in printed_by_setup("neovim")
    emacs = printed_by_setup("emacs")
    assert (f'"AGYPROXY_HOME={home}"' in emacs, ":none t" in emacs) == (True, True)
    (line,) = (each for each in printed_by_setup("toad").splitlines() if each.startswith("toad "))
    _, acp, agent = shlex.split(line)
    assert (acp, shlex.split(agent)[1]) == ("acp", f"AGYPROXY_HOME={home}")
