import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from agyproxy import RpcError, UserError
from agyproxy.acp.client import Client
from agyproxy.recording import RecordingFile, read
from agyproxy.recording.masking import MASK, MessageMasker
from agyproxy.settings import Settings
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned
from tests.recording import stages

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
KEY = "AIza" + "Sy0123456789abcdefghijklmnopqrstuvw"


def recording(path, *flags):
    return (*AGYPROXY, "--only", "", "--record", path, *flags, "--", *SIMULATED_KERNEL)


async def test_both_ends_and_every_edit_are_recorded(tmp_path):
    path = tmp_path / "r.jsonl"
    async with spawned(*recording(path, "--load", stages.__file__)) as editor:
        await editor.prompt("think hm ;; say a → b")
    (run,) = read(path)
    assert run.header["middleware"] == ["arrows", "brief", "quiet", "recovery"]
    for kind, frames in [("received", editor.sent), ("sent", editor.received)]:
        ends = [e for e in run.events if (e["event"], e.get("peer")) == (kind, "editor")]
        assert [event["frame"] for event in ends] == frames
    edits = {(e["by"], bool(e["before"]), len(e["after"])) for e in run.events if "after" in e}
    assert {
        ("brief", True, 1),
        ("arrows", True, 1),
        ("quiet", True, 0),
        ("quiet", False, 1),
    } <= edits
    assert sys.platform == "win32" or path.stat().st_mode & 0o777 == 0o600


async def test_no_copy_of_a_secret_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "from-the-environment")
    servers = [
        {
            "type": "http",
            "name": "a",
            "url": "https://a.example/s/" + "pathsecret" * 3 + "?k=query1",
        }
        | {"headers": [{"name": "X-Any", "value": "header-value"}]},
        {"name": "b", "command": "b", "args": ["--api-key", "argument"]}
        | {"env": [{"name": "ANY", "value": "env1"}]},
    ]
    link = "https://accounts.google.com/o/oauth2/auth?client_id=me&state=nonce"
    path = tmp_path / "r.jsonl"
    async with spawned(*recording(path, "--load", stages.__file__)) as editor:
        await editor.new_session(mcpServers=servers, _meta={"apiKey": "in-meta"})
        reply = await editor.prompt(f"say → {KEY} header-value from-the-environment {link}")
    assert KEY in reply.text
    text = path.read_text("utf-8")
    secrets = [KEY, "header-value", "from-the-env", "pathsecret", "query1", "argument", "env1"]
    assert [each for each in [*secrets, "in-meta", "nonce"] if each in text] == []
    assert '"by":"arrows"' in text
    assert '{"name":"X-Any","value":"[masked]"}' in text


async def test_the_log_is_recorded_without_its_routine_lines(tmp_path):
    path = tmp_path / "r.jsonl"
    async with spawned(*recording(path)) as editor:
        await editor.prompt(f"error Refused {KEY}")
    lines = [event["line"] for event in read(path)[0].events if event["event"] == "logged"]
    assert any(f"Refused {MASK}" in line for line in lines)
    assert not [line for line in lines if re.match(r"I\d{4} ", line) or KEY in line]


async def test_no_fix_puts_a_secret_where_it_is_not_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp?key=s3cr3t"
    path = tmp_path / "r.jsonl"
    command = (*AGYPROXY, "--record", path, "--", *SIMULATED_KERNEL, "--signed-out")
    server = {"type": "http", "name": "a", "url": url}
    server["headers"] = [{"name": "Authorization", "value": "Bearer s3cr3t-header"}]
    async with spawned(*command, start=False, cwd=tmp_path) as editor:
        await editor.initialize(elicitation={"url": {}})
        with pytest.raises(RpcError):
            await editor.new_session(mcpServers=[server])
        editor.start("authenticate", {"methodId": "oauth-personal"})
        await editor.until(lambda: "redirect_uri" in str(editor.received))
    listener.close()
    text = path.read_text("utf-8")
    assert "accounts.google.com/[masked]" in text
    assert [each for each in ("s3cr3t", "redirect_uri") if each in text] == []


@pytest.mark.parametrize(
    "text",
    [
        "export GEMINI_API_KEY=s3cr3tvalue",
        '{"password": "s3cr3t"}',
        '{\\"access_token\\":\\"s3cr3t\\"}',
        "curl -H 'Authorization: Basic s3cr3t'",
        "Bearer s3cr3tvalue",
        "postgres://me:s3cr3t@db/x",
        "http://localhost:8080/?state=x&code=s3cr3t",
        "[sign in](https://login.example/authorize?client_id=a&state=s3cr3t)",
        "4/0As3cr3tAAAAAAAAAAAA",
        "ya29.s3cr3tAAAAAAAAAAA",
        "ghp_s3cr3tAAAAAAAAAAAAAAAA",
        "-----BEGIN RSA PRIVATE KEY-----\ns3cr3t\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_known_by_their_shape(text):
    masked = MessageMasker({}).text(text)
    assert "s3cr3t" not in masked
    assert MessageMasker({}).text(masked) == masked


@pytest.mark.parametrize(
    "text", ["The bearer of a token: nobody", "https://example.com/a?page=2", "max_tokens=4096"]
)
def test_ordinary_text_is_left_alone(text):
    assert MessageMasker({}).text(text) == text


@pytest.mark.parametrize("size", [1, 4, 9, 20])
def test_a_streamed_key_is_masked_in_every_copy(size):
    masker, text, copies = MessageMasker({}), f"It is {KEY} (keep)", {"received": "", "edited": ""}
    for start in range(0, len(text), size):
        chunk = {"params": {"update": {"content": {"text": text[start : start + size]}}}}
        # A middleware's copies are of some chunks only.
        for site in ["received", "edited"] if start > 20 else ["received"]:
            copies[site] += masker.message(chunk, site)["params"]["update"]["content"]["text"]
    assert MASK in copies["received"]
    assert not any(KEY[-12:] in copy.replace(MASK, "") for copy in copies.values())


@posix
async def test_a_killed_run_opens_and_the_next_is_appended(tmp_path, caplog):
    path = tmp_path / "r.jsonl"
    async with spawned(*recording(path)) as editor:
        await editor.prompt("first")
        editor.process.send_signal(signal.SIGKILL)
    assert read(path)[0].events[-1]["frame"]["result"]["stopReason"] == "end_turn"
    os.truncate(path, path.stat().st_size - 20)
    async with spawned(*recording(path)) as editor:
        await editor.prompt("second")
    first, second = read(path)
    assert "first" in json.dumps(first.events)
    assert "second" in json.dumps(second.events)
    assert "Skipped 1 damaged line" in caplog.text


@posix
async def test_a_full_disk_ends_the_recording_and_not_the_session(tmp_path):
    path = tmp_path / "r.jsonl"
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1));"
        "runpy.run_module('agyproxy', run_name='__main__')"
    )
    unlimited = ("sh", "-c", 'ulimit -S -f unlimited; exec "$@"', "sh", *SIMULATED_KERNEL)
    flags = ("--only", "", "--record", path, "--", *unlimited)
    async with spawned(sys.executable, "-B", "-c", limited, *flags) as editor:
        assert (await editor.prompt("say still here")).text == "still here"
    assert sum("ends here" in line for line in editor.log) == 1
    assert read(path)[0].events


async def test_odd_messages_do_not_break_the_session(tmp_path):
    path, deep = tmp_path / "r.jsonl", {"token": "s3cr3t"}
    for _ in range(600):
        deep = {"a": deep}
    async with spawned(*recording(path)) as editor:
        editor.notify("_deep", deep)
        editor.notify("_odd", {"n": float("nan"), "big": 2**70, "text": "\ud800", "env": 5})
        assert (await editor.prompt("say fine")).text == "fine"
    frames = {e["frame"].get("method"): e["frame"] for e in read(path)[0].events if "frame" in e}
    assert frames["_odd"]["params"]["big"] == 2**70
    assert "s3cr3t" not in path.read_text("utf-8")


async def test_proxies_of_one_process_share_the_file_as_runs(tmp_path):
    async def connect():
        client = Client()
        async with client.connected(settings.proxy()):
            await client.initialize()

    settings = Settings.gather(SIMULATED_KERNEL, only=[], record=tmp_path / "r.jsonl")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connect)
        nursery.start_soon(connect)
    runs = read(tmp_path / "r.jsonl")
    assert [sum("frame" in event for event in run.events) for run in runs] == [4, 4]


def test_nothing_is_imported_when_not_recording():
    code = (
        "import sys, agyproxy.cli; from agyproxy.settings import Settings;"
        "Settings.gather(only=[]).proxy(); sys.exit('agyproxy.recording' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_another_file_is_never_written_to(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(UserError, match="is no recording"):
        RecordingFile(notes)
    assert notes.read_text() == "mine"
    with pytest.raises(UserError, match="Can't record to"):
        RecordingFile(tmp_path / "missing/r.jsonl")


def test_a_variable_can_not_name_a_file_in_the_workspace(monkeypatch):
    monkeypatch.setenv("AGYPROXY_RECORD", "r.jsonl")
    with pytest.raises(UserError, match="must be absolute"):
        Settings.gather()


def test_a_recording_reads_the_same_with_a_bom_and_crlf(tmp_path):
    sample = Path(__file__).with_name("version-1.jsonl")
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(b"\xef\xbb\xbf" + sample.read_bytes().replace(b"\n", b"\r\n"))
    assert read(saved) == read(sample)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no recording"),
        (b'{"jsonrpc": "2.0"}\n', "holds no recording"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b'{"format":"agyproxy-recording","version":2}\n', "version 2.*Update agyproxy"),
    ],
)
def test_what_is_no_recording_is_refused(tmp_path, content, message):
    (tmp_path / "r").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "r")
