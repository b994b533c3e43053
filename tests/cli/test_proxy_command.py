"""`agyproxy` as a process: its flags, its settings and whatever its stdio is connected to."""

import json
import os
import subprocess
import sys

import pytest

from agyproxy import RpcError
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned

INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
BRIEF = '''
import attrs
from agyproxy import *

class Brief(Middleware):
    """Ask for short answers."""

    @attrs.frozen
    class Options:
        arrow: str = option("->", "What to write for an arrow")

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        print("a stray print")
        return await forward(request.appending("Be brief."))

    @on
    def arrows(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        return chunk.with_text(chunk.text.replace("\\u2192", self.options.arrow))
'''


def agyproxy(*arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | options
    return subprocess.run([*AGYPROXY, *arguments], stderr=subprocess.PIPE, text=True, **options)


def listed(*arguments):
    return {row["name"]: row for row in json.loads(agyproxy("fixes", "--json", *arguments).stdout)}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HOME", str(tmp_path))
    return tmp_path / "config.toml"


def test_version_starts_no_agent(tmp_path):
    done = agyproxy("--version", "--", sys.executable, "-c", "open('started', 'w')", cwd=tmp_path)
    assert done.stdout.startswith("agyproxy 0.")
    assert not (tmp_path / "started").exists()


async def test_a_loaded_file_acts_and_cannot_spoil_stdout(tmp_path):
    (tmp_path / "brief.py").write_text(BRIEF)
    flags = ("--only", "", "--load", tmp_path / "brief.py", "--set", "brief.arrow==>")
    async with spawned(*AGYPROXY, *flags, "--", *SIMULATED_KERNEL) as editor:
        reply = await editor.prompt("a → b")
        assert reply.text.startswith("a => b")
        assert "Be brief." in reply.text
        assert (await editor.load()).user_messages == ["a → b"]
    # Unbuffered, `print` writes its line end apart, and a line of the agent's can come between.
    assert any(line.startswith("a stray print") for line in editor.log)


def test_files_as_stdin_and_stdout_with_no_home(tmp_path):
    opening = {"cwd": str(tmp_path), "mcpServers": []}
    requests = [INITIALIZE, {**INITIALIZE, "id": 2, "method": "session/new", "params": opening}]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, requests)))
    kernel = ("env", f"GEMINI_HOME={tmp_path}", *SIMULATED_KERNEL, "--delay", "session/new=0.2")
    with open(tmp_path / "in") as stdin, open(tmp_path / "out", "w") as stdout:
        env = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": str(tmp_path)}
        done = agyproxy("--", *kernel, stdin=stdin, stdout=stdout, env=env)
    frames = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert [frame["id"] for frame in frames if "result" in frame] == [1, 2]
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_it_says_what_it_is():
    ours, theirs = os.openpty()
    os.write(ours, b"\x04")
    done = agyproxy("--", *SIMULATED_KERNEL, stdin=theirs)
    os.close(ours)
    os.close(theirs)
    assert "agyproxy is an ACP agent" in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-b", "/no/such/kernel"], "There is no program at /no/such/kernel"),
        (["--", "no-such-agent"], "Can't start the agent no-such-agent"),
    ],
)
async def test_with_no_agent_initialize_says_what_to_do(arguments, words, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    async with spawned(*AGYPROXY, *arguments, start=False) as editor:
        with pytest.raises(RpcError) as caught:
            await editor.initialize()
    assert words in caught.value.message


async def test_our_secrets_stay_out_of_the_agents_environment(monkeypatch):
    monkeypatch.setenv("AGYPROXY_TOKEN", "secret")
    monkeypatch.setenv("THE_USERS_OWN", "kept")
    tell = "import json, os; print(json.dumps({'method': '_env', 'params': dict(os.environ)}))"
    async with spawned(*AGYPROXY, "--", sys.executable, "-c", tell, start=False) as editor:
        environment = (await editor.next("_env"))["params"]
    assert environment["THE_USERS_OWN"] == "kept"
    assert "secret" not in environment.values()


def test_fixes_lists_the_chain_in_order_with_options():
    rows = listed("--without", "logs")
    ours = ["logs", "ordering", "errors", "cancel", "recovery", "startup"]
    assert [name for name in rows if name in ours] == ours
    assert all(row["summary"] and not row["broken"] for row in rows.values())
    assert [name for name, row in rows.items() if row["off"]] == ["logs"]
    assert "start_timeout = 120" in agyproxy("fixes").stdout


def test_flags_beat_the_environment_which_beats_the_file(config, monkeypatch):
    text = (
        "only = ['logs']\r\n[cancel]\r\ngrace = 1\r\nrestart-after = 1\r\n[ordering]\r\npause = 1"
    )
    config.write_bytes(text.encode("utf-8-sig"))
    monkeypatch.setenv("AGYPROXY_CANCEL_GRACE", "2")
    monkeypatch.setenv("AGYPROXY_CANCEL_RESTART_AFTER", "2")
    rows = listed("--set", "cancel.grace=3", "--only", "cancel")
    assert [option["value"] for option in rows["cancel"]["options"].values()] == [3, 2]
    assert rows["ordering"]["options"]["pause"]["value"] == 1
    assert [name for name, row in rows.items() if not row["off"]] == ["cancel", "recovery"]


def test_the_workspace_can_neither_configure_nor_load(config, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    config.write_text("load = ['brief.py']")
    config.with_name("brief.py").write_text(BRIEF)
    for name in ("brief.py", "config.toml", "trio.py"):
        (workspace / name).write_text("this would be an error")
    assert "Ask for short answers." in agyproxy("fixes", cwd=workspace).stdout


@pytest.mark.parametrize(
    ("arguments", "file", "words"),
    [
        (["--only", "cancl"], "", "Unknown fix 'cancl'. The nearest is 'cancel'."),
        (["--set", "cancel.grce=1"], "", "The nearest is 'grace'."),
        (["--set", "grace"], "", "--set takes FIX.KEY=VALUE"),
        (["--without", "recovery"], "", "can't be turned off"),
        (["--config", "/no/such.toml"], "", "Can't read /no/such.toml"),
        (["--load", "/no/such.py"], "", "Can't load /no/such.py"),
        (["dmeo"], "", "The nearest is 'demo'."),
        ([], "[erors]", "The nearest is 'errors'."),
        ([], "chanel = 'cli'", "The nearest is 'channel'."),
        ([], "[cancel]\ngrace = ", "config.toml: Invalid value"),
    ],
)
def test_a_bad_setting_is_named(config, arguments, file, words):
    config.write_text(file)
    done = agyproxy(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_the_demo_shows_a_difference_for_every_fix():
    report = json.loads(agyproxy("demo", "--json").stdout)
    assert report["kernel"] == "simulated"
    assert [scene["fix"] for scene in report["scenes"]] == [n for n in listed() if n != "recovery"]
    assert all(scene["without"] != scene["with_fix"] for scene in report["scenes"])
