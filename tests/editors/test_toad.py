"""Toad in tmux, where its screen can be read."""

import contextlib
import subprocess
import time

import pytest

from tests.editors.desk import PROGRAMS, until

pytestmark = pytest.mark.timeout(600)

DIALOG, ANSWER = ("params", "toolCall"), ("result", "stopReason")


class Toad:
    def __init__(self, desk):
        self.desk, self.starts = desk, 0
        self.env = desk.env | {"PATH": f"{PROGRAMS / 'toad/bin'}:{desk.env['PATH']}"}

    def tmux(self, *arguments):
        command = ["tmux", "-S", self.desk.home / f"tmux-{self.starts}", *arguments]
        return subprocess.check_output(command, env=self.env, cwd=self.desk.project, text=True)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, *texts, name):
        try:
            until(lambda: all(text in self.screen() for text in texts))
        finally:
            (self.desk.screenshots / f"toad-{name}.txt").write_text(self.screen())

    def press(self, *keys):
        time.sleep(1)  # Toad shows a dialog a moment before it gives it the keyboard.
        self.tmux("send-keys", *keys)

    def say(self, text):
        self.press("-l", text)
        self.press("Enter")

    @contextlib.contextmanager
    def started(self, command):
        # A socket of its own, since the last server may still be shutting down.
        self.starts += 1
        self.tmux("new-session", "-d", "-x", "120", "-y", "90", command)
        try:
            yield
        finally:
            self.tmux("kill-server")


def test_a_thread(desk):
    desk.write(".config/toad/toad.json", '{"statistics": {"allow_collect": false}}')
    [command] = [line for line in desk.set_up("toad").splitlines() if "toad acp" in line]
    toad = Toad(desk)
    with toad.started(command):
        until(lambda: desk.sent("result", "sessionId"))
        toad.say("Run the tests")
        toad.shows("pytest -q", "Allow", name="command-asked")
        toad.press("a")
        toad.shows("One test fails", "failed", name="command")

        toad.say("Fix it")
        toad.shows("src/calc.py", "a + b", "Allow", name="edit")
        toad.press("a")
        toad.shows("now adds", "Edit src/calc.py", name="edited")
        assert "a + b" in (desk.project / "src/calc.py").read_text()

        toad.say("Ask me about the licence")
        toad.shows("Which licence?", "MIT", "Apache", name="question")
        toad.press("Down", "Enter")
        toad.shows("You chose Apache.", "Which licence? ✔", name="answered")

        toad.say("Explain the code")
        toad.shows("Your Antigravity quota is used up", name="error")

        toad.say("Think about it")
        until(lambda: len(desk.asked("session/prompt")) == 5)
        with desk.expecting(*ANSWER) as reasons:
            toad.press("Escape")
            toad.press("Escape")
        assert reasons == ["cancelled"]

    with toad.started("toad"):
        toad.shows("Resume", name="home")
        toad.press("C-r")
        toad.shows("Session Resume", "agyproxy", name="threads")
        toad.press("Enter")
        toad.shows("One test fails", "Edit src/calc.py", "quota is used up", name="reopened")
