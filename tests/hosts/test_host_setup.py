"""`agyproxy setup` for the hosts, without the hosts."""

import json
import re
import sys

import pytest
from click.testing import CliRunner

from agyproxy.cli import _fixes_install, _origin
from agyproxy.cli.setup import command

MODELS = [{"id": "m", "name": "M", "thinking_levels": ["low"], "context_size": 1000}]
LAUNCHER = (sys.executable, "-c", f"print({json.dumps(MODELS)!r})")
FOLDERS = {"pi": ".pi/agent", "omp": ".omp/agent", "openclaw": ".openclaw"}


@pytest.fixture(autouse=True)
def home(scratch_home, monkeypatch):
    for name in ("PI_CODING_AGENT_DIR", "PI_CONFIG_DIR", "OMP_PROFILE", "PI_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(_origin, "launcher", lambda *_: LAUNCHER)
    monkeypatch.setattr(_fixes_install, "missing_fixes", list)
    return scratch_home


def setup(*arguments, status=0):
    arguments = [*arguments, "--yes", "--no-download"]
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("name", FOLDERS)
def test_a_plugin_is_installed_whole_and_once_and_removed_again(home, name):
    setup(name, "--dry-run")
    assert files_in(home) == {}
    assert "agyproxy/m" in setup(name)
    folder = home / FOLDERS[name] / "extensions/agyproxy"
    sources = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*js"))
    imported = set(re.findall(r'from "\./([\w-]+\.mjs)"', sources))
    assert "agent.mjs" in imported
    assert imported <= {path.name for path in folder.iterdir()}
    before = files_in(home)
    assert "already set up" in setup(name)
    assert files_in(home) == before
    setup(name, "--remove")
    assert not folder.exists()


def test_an_upgrade_keeps_the_users_choice_and_removal_their_files(home):
    setup("pi")
    folder = home / ".pi/agent/extensions/agyproxy"
    write(folder / "settings.json", '\ufeff{"command": ["old"], "antigravityTools": true}')
    write(folder / "agent.mjs", "// old")
    mine = write(folder / "notes.txt", "mine")
    setup("pi")
    settings = json.loads((folder / "settings.json").read_text())
    assert (settings["command"], settings["antigravityTools"]) == (list(LAUNCHER), True)
    assert "class Agent" in (folder / "agent.mjs").read_text(encoding="utf-8")
    setup("pi", "--remove")
    assert list(folder.iterdir()) == [mine]


@pytest.mark.parametrize(
    ("file", "text", "flags", "message"),
    [
        ("index.js", "theirs", (), "holds another plugin"),
        ("settings.json", "{", (), "is not JSON"),
        ("settings.json", "[]", (), "must hold an object"),
        ("settings.json", "{}", ("--remote", "ws://127.0.0.1:1/acp"), "can't use --remote"),
    ],
)
def test_what_cant_be_set_up_is_left_alone(home, file, text, flags, message):
    write(home / ".pi/agent/extensions/agyproxy" / file, text)
    before = files_in(home)
    assert message in setup("pi", *flags, status=1)
    assert files_in(home) == before


def test_openclaw_gets_models_a_warning_and_keeps_its_acpx_entry(home):
    acpx = {"config": {"agents": {"agyproxy": {"command": "/old/agyproxy", "args": ["-m", "x"]}}}}
    settings = {"plugins": {"allow": ["acpx"], "entries": {"acpx": acpx}}}
    config = write(home / ".openclaw/openclaw.json", json.dumps(settings))
    assert "Google's terms" in setup("openclaw")
    plugins = json.loads(config.read_text())["plugins"]
    assert plugins["allow"] == ["acpx", "agyproxy"]
    assert plugins["entries"]["agyproxy"] == {"enabled": True}
    assert plugins["entries"]["acpx"]["config"]["agents"]["agyproxy"]["args"][-2:] == ["-m", "x"]
    manifest = json.loads((home / ".openclaw/extensions/agyproxy/openclaw.plugin.json").read_text())
    assert manifest["modelCatalog"]["providers"]["agyproxy"]["models"][-1]["contextWindow"] == 1000
    setup("openclaw", "--remove")
    assert "agyproxy" not in config.read_text()
