"""The one masker, and the places that it serves."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from agyproxy.editors.catalog import EDITORS
from agyproxy.editors.entries import Entry
from agyproxy.editors.files import Change
from agyproxy.masking import Masker
from agyproxy.recording.masking import MessageMasker
from agyproxy.testing import AGYPROXY

SECRET = "hunterTwo"


@pytest.mark.parametrize(
    "text",
    [
        "password = hunterTwo",
        "Password: hunterTwo",
        "db_pass: 'my hunterTwo'",
        "DB_PASS=hunterTwo",
        "MYSQL_PWD=hunterTwo mysql",
        "aws_secret_access_key = hunterTwo",
        "{'api_key': 'hunterTwo'}",
        "x-goog-api-key: hunterTwo",
        "mysql --password hunterTwo -h db",
        "server --pass=hunterTwo",
        "authorization: basic hunterTwo==",
        "Proxy-Authorization: hunterTwo",
        "{'Authorization': 'Token hunterTwo'}",
        "Cookie: a=b; sid=hunterTwo",
        "bad key ghp_hunterTwoAAAAAAAAAAAA",
        "sk-proj-hunterTwoAAAAAAAA",
        "https://hunterTwoAAAAAAAAAAAAAAA@example.invalid/repo",
    ],
)
def test_a_secret_is_known_by_its_name_or_shape(text):
    for mask in (Masker({}).text, Masker({}).for_user):
        assert SECRET not in mask(text)
        assert mask(mask(text)) == mask(text)


@pytest.mark.parametrize(
    "text",
    [
        "bypass=true, compass = north",
        "if password == given:",
        "3 tests pass",
        "PWD=/home/ada",
        "at /home/ada/projects/shop/main.py",
        "task-0123456789abcdef",
    ],
)
def test_other_text_stays(text):
    assert Masker({"PWD": "/home/ada"}).for_user(text) == text


def test_an_error_loses_the_project_and_keeps_the_sign_in_link():
    link = "https://accounts.google.com/o/oauth2/v2/auth?client_id=a&state=b"
    text = Masker({}).for_user(f"Post http://h/v1beta1/projects/shop-7/locations/x. Open {link}")
    assert ("shop-7" in text, link in text) == (False, True)


def test_a_private_key_in_a_log():
    lines = ["-----BEGIN PRIVATE KEY-----", SECRET, "-----END PRIVATE KEY-----", "next"]
    assert list(map(Masker({}).log_line, lines)) == [lines[0], "[masked]", *lines[2:]]


@pytest.mark.parametrize(
    "args",
    [
        ["--pass", SECRET],
        ["-p", SECRET],
        ["-u", f"me:{SECRET}"],
        ["-e", f"DB_PASS={SECRET}"],
        ["--env", f"ANY={SECRET}"],
        [f"--env=ANY={SECRET}"],
        [f"--db-pw={SECRET}"],
    ],
)
def test_an_mcp_servers_arguments(args):
    server = {"name": "db", "command": "docker", "args": ["run", "--port", "80", *args]}
    masked = json.dumps(MessageMasker({}).message({"params": {"mcpServers": [server]}}, "site"))
    assert SECRET not in masked
    assert '"run", "--port", "80"' in masked


def test_an_assignment_that_is_streamed_in_pieces():
    masker, shown = MessageMasker({}), ""
    for text in ("password", " = ", "hunter", "Two", " ok"):
        chunk = {"params": {"sessionId": "s", "update": {"content": {"text": text}}}}
        shown += masker.message(chunk, "site")["params"]["update"]["content"]["text"]
    assert shown == "password = [masked][masked] ok"


@pytest.mark.parametrize("command", [["doctor"], ["ask", "hi"], ["ask", "--json", "hi"]])
def test_the_last_words_of_a_failing_agent(command, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "plain" + SECRET)
    words = f"ghp_{SECRET}AAAAAAAA\nAuthorization: Basic {SECRET}\nplain{SECRET} in projects/shop-7"
    agent = [sys.executable, "-c", f"input(); raise SystemExit({words!r})"]
    argv = [*AGYPROXY, *command, "--only", "", "--", *agent]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    output = done.stdout + done.stderr
    assert "Authorization: Basic [masked]" in output
    assert SECRET not in output
    assert "shop-7" not in output


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("last", [{"env": {"ANY": SECRET}}, {"args": ["-k", SECRET]}])
def test_setups_diff_shows_no_value_of_a_neighbour(indent, last):
    zed = next(editor for editor in EDITORS if editor.name == "zed")
    before = json.dumps({"agent_servers": {"other": last, "note": SECRET}}, indent=indent)
    before += f" // {SECRET}\n"
    after = zed.format.register(before, Entry(("/opt/agyproxy",)))
    for change in (Change(Path("f"), before, after), Change(Path("f"), after, before)):
        diff = "\n".join(change.diff())
        assert SECRET not in diff
        assert '"/opt/agyproxy"' in diff
