import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal or signals")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, kernel=()):
    return [*AGYPROXY, "ask", *arguments, "--", *SIMULATED_KERNEL, "--no-glog", *kernel]


def ask(*arguments, kernel=(), input=b""):
    done = subprocess.run(command(*arguments, kernel=kernel), input=input, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def read_until(stream, text):
    seen = b""
    while text.encode() not in seen:
        data = os.read(stream, 4096)
        assert data, seen
        seen += data
    return seen.decode()


@contextlib.contextmanager
def at_a_terminal(*arguments):
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command(*arguments), **streams) as process:
        try:
            yield process, ours
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_stdout_is_the_reply_alone():
    status, output, errors = ask(input="\ufeffsay héllo".encode())
    assert (status, output) == (0, "héllo\n")
    assert "agyproxy ask --resume" in errors


def test_json_and_resume():
    status, output, _ = ask("--json", "say first")
    first = json.loads(output)
    assert (status, first["text"], first["stopReason"]) == (0, "first", "end_turn")
    assert first["usage"]["totalTokens"] > 0
    second = json.loads(ask("--json", "--resume", first["sessionId"], "history")[1])
    assert second["sessionId"] == first["sessionId"]
    assert "say first" in second["text"]


def test_without_a_terminal_permissions_are_denied_whatever_stdin_says():
    report = json.loads(ask("--json", "run echo hi", input=b"1\n1\n")[1])
    assert report["denied"] == ["echo hi"]
    assert [call["status"] for call in report["toolCalls"]] == ["failed"]


def test_a_mode_can_approve():
    report = json.loads(ask("--json", "--mode", "yolo", "run echo hi")[1])
    assert (report["denied"], report["toolCalls"][0]["status"]) == ([], "completed")


@pytest.mark.parametrize(
    ("arguments", "kernel", "status", "message"),
    [
        (["fail quota"], [], 1, "quota"),
        (["--resume", "nope", "hi"], [], 1, "not found"),
        ([" "], [], 2, "no prompt"),
        (["hi"], ["--signed-out"], 3, "agyproxy login"),
        (["stop max_tokens"], [], 4, "max_tokens"),
    ],
)
def test_exit_status(arguments, kernel, status, message):
    actual, _, errors = ask("--only", "errors", *arguments, kernel=kernel)
    assert actual == status
    assert message in errors


def test_the_agent_s_log_is_shown_only_when_tracing(monkeypatch):
    lines = ask("fail quota")[2].splitlines()
    assert [line.partition(":")[0] for line in lines] == ["agyproxy", "To go on"]
    monkeypatch.setenv("AGYPROXY_TRACE", "1")
    assert "Traceback" in ask("--only", "errors", "fail quota")[2]


def test_a_failure_is_json_too():
    status, output, _ = ask("--json", "--only", "", "crash")
    assert (status, json.loads(output)["error"]["data"]["kind"]) == (1, "agent_exited")


@posix
@pytest.mark.parametrize(("typed", "outcome"), [(b"1\n", "completed"), (b"\n", "failed")])
def test_at_a_terminal_the_user_is_shown_the_change_and_asked(typed, outcome, tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with at_a_terminal("--json", "--only", "", "edit a.txt old new\x1b[2K") as (process, terminal):
        os.write(terminal, b"1\n")
        question = read_until(terminal, "Enter to refuse")
        assert "+new\ufffd[2K" in question
        os.write(terminal, b"7\n" + typed)
        assert f'"status": "{outcome}"' in read_until(terminal, '"error": null')
        assert process.wait() == 0


@posix
def test_ctrl_c_at_a_question_cancels_the_turn():
    with at_a_terminal("run echo hi") as (process, terminal):
        read_until(terminal, "Enter to refuse")
        process.send_signal(signal.SIGINT)
        read_until(terminal, "cancelled")
        assert process.wait() == 130


@posix
def test_the_reply_streams_and_a_reader_that_leaves_cancels_it():
    argv = command("--only", "", "say early\nsleep 1\nsay late\nsleep")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        read_until(process.stdout.fileno(), "early")
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
        assert process.wait() == 130


def test_piped_input_follows_the_prompt():
    assert ask("say first", input=b"say second\n")[1].split() == ["firstsecond"]


def test_only_this_command_line_chooses_to_approve(monkeypatch):
    session = json.loads(ask("--json", "--mode", "yolo", "say hi")[1])["sessionId"]
    again = ("--json", "--resume", session, "run echo hi")
    assert json.loads(ask(*again)[1])["denied"] != []
    assert json.loads(ask("--mode", "yolo", *again)[1])["denied"] == []
    monkeypatch.setenv("AGYPROXY_MODE", "yolo")
    _, output, errors = ask("--json", "run echo hi")
    assert json.loads(output)["denied"] != []
    assert "only from `--mode yolo`" in errors
