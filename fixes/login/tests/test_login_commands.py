"""The commands, in front of the simulated kernel. Nothing opens a browser or leaves loopback."""

import os
import subprocess
import sys
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from agyproxy import UserError
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL
from antigravity_fix_login.redirect import Redirect

GOOGLE = "https://accounts.google.com"
LINK = f"{GOOGLE}/o/oauth2/v2/auth?state=S&redirect_uri=http://127.0.0.1:5000/"


def command(*arguments, kernel=("--signed-out", "--loopback")):
    return [*AGYPROXY, *arguments, "--", *SIMULATED_KERNEL, *kernel]


def finished(argv):
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def paste_back(argv, *queries):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, text=True, **pipes) as process:
        link = next(line for line in process.stdout if line.startswith(GOOGLE))
        query = {key: value for key, (value,) in parse_qs(urlsplit(link).query).items()}
        pasted = [f"{query['redirect_uri']}?{each.format(**query)}\n" for each in queries]
        output, errors = process.communicate("".join(pasted))
    return process.returncode, output, errors


def test_login_by_pasting_back_then_logout():
    login = command("login", "--no-browser")
    status, output, errors = paste_back(login, "state=other&code=x", "state={state}&code=SECRET")
    assert (status, output.splitlines()[-1]) == (0, "Signed in.")
    assert "another sign-in" in errors
    assert "SECRET" not in output + errors
    assert finished(login).stdout.startswith("Already signed in.")
    assert finished(command("logout")).stdout == "Signed out.\n"
    status, _, errors = paste_back(login, "state={state}&error=access_denied")
    assert status == 2
    assert "Onboarding failed" in errors


def test_an_expired_sign_in_is_renewed_with_its_saved_method():
    kernel = ("--expired", "--loopback", "--link-stream", "stdout")
    login = command("--login", "--no-browser", kernel=kernel)
    status, output, _ = paste_back(login, "code=x&state={state}")
    assert (status, output.splitlines()[-1]) == (0, "Signed in.")


def test_the_command_may_follow_the_flags_that_an_editor_starts_us_with():
    done = finished(command("--without", "login", "login", "--method", "gemini-api-key"))
    assert done.stdout == "Signed in.\n"


def test_a_method_by_name():
    assert "nearest is 'gemini-api-key'" in finished(command("login", "--method", "api-key")).stderr
    done = finished(command("login", "--method", "gemini-api-key"))
    assert done.stdout == "Signed in.\n"
    assert "GEMINI_API_KEY" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal")
def test_at_a_terminal_the_user_picks_the_method():
    ours, theirs = os.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
        keyboard.write(b"9\n3\n")
        argv = command("login", "--no-browser")
        done = subprocess.run(argv, stdin=terminal, capture_output=True, text=True)
    assert done.stdout.endswith("[1]: Sign in with [1]: Signed in.\n")
    assert "GEMINI_API_KEY" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="uses a #! script")
@pytest.mark.parametrize("channel", ["cli", "stream-json"])
def test_agy_signs_in_by_itself(tmp_path, channel):
    agy = tmp_path / "agy"
    agy.write_text(f"""#!{sys.executable}
import json, sys
if "--login" in sys.argv:
    print(*sys.argv[1:])
    sys.exit(7)
for line in sys.stdin:
    result = {{"protocolVersion": 1, "agentInfo": {{"name": "Antigravity ACP Server"}}}}
    print(json.dumps({{"id": json.loads(line)["id"], "result": result}}), flush=True)
""")
    agy.chmod(0o755)
    done = finished([*AGYPROXY, "login", "--channel", channel, "-b", agy])
    assert (done.returncode, done.stdout) == (7, "acp --login\n")


@pytest.mark.parametrize("link", [LINK, f"{GOOGLE}/AccountChooser?continue={quote(LINK)}"])
@pytest.mark.parametrize(
    "pasted",
    [
        "http://127.0.0.1:5000/?state=S&code=c&scope=https://x",
        " '127.0.0.1:5000?state=S&code=c&scope=https://x#top'\r",
    ],
)
def test_the_final_address_as_people_paste_it(link, pasted):
    expected = "http://127.0.0.1:5000/?state=S&code=c&scope=https://x"
    assert Redirect.of(link).checked(pasted) == expected


@pytest.mark.parametrize(
    "pasted",
    [
        LINK,
        "http://127.0.0.1:5001/?state=S&code=c",
        "http://127.0.0.1:5000@host.invalid/?state=S&code=c",
        "http://127.0.0.1:5000/other?state=S&code=c",
        "http://127.0.0.1:5000/?state=T&code=c",
        "http://127.0.0.1:5000/?state=S",
        "http://[",
    ],
)
def test_any_other_address_is_refused(pasted):
    with pytest.raises(UserError):
        Redirect.of(LINK).checked(pasted)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("google.com", "google.com.invalid"),
        ("https", "http"),
        ("127.0.0.1", "host.invalid"),
        (":5000", ""),
        (":5000", ":x"),
        ("state=S", ""),
    ],
)
def test_a_link_that_is_not_googles_or_not_local_takes_no_paste(old, new):
    assert Redirect.of(LINK.replace(old, new)) is None
