"""Zed's screen can't be read, so these check what it exchanged, and leave screenshots."""

import time

import pytest

from tests.editors.desk import until
from tests.editors.zed import installed
from tests.engine.model import Model, edit_file, run_command
from tests.engine_channel.rig import config_toml, engine_program

pytestmark = pytest.mark.timeout(600)

UPDATE, DIALOG, ANSWER = ("params", "update"), ("params", "toolCall"), ("result", "stopReason")
#: Zed draws its first diff in a language some seconds after the dialog, and later ones at once.
SECONDS_FOR_FIRST_DIFF = 12


def chat(desk):
    return "".join(desk.sent(*UPDATE, "content", "text"))


def allowed(zed, prompt, name):
    with zed.desk.expecting(*ANSWER):
        with zed.desk.expecting(*DIALOG) as dialogs:
            zed.say(prompt)
        if dialogs[0].get("kind") == "edit":
            time.sleep(SECONDS_FOR_FIRST_DIFF)
        zed.photograph(name)
        zed.allow()
    return dialogs[0]


def test_a_thread(desk):
    with installed(desk) as zed:
        with zed.started():
            zed.new_thread()
            allowed(zed, "Run the tests", "command")
            assert "1 failed" in desk.sent(*UPDATE, "_meta", "terminal_output", "data")[0]
            assert desk.sent(*UPDATE, "_meta", "terminal_exit", "exit_code") == [1]

            assert allowed(zed, "Fix it", "edit")["title"] == "Edit src/calc.py"
            until(lambda: "a + b" in (desk.project / "src/calc.py").read_text())
            zed.photograph("thread")

            allowed(zed, "Ask me about the licence", "question")
            assert "You chose MIT." in chat(desk)

            with desk.expecting("error", "data") as data:
                zed.say("Explain the code")
            assert data == [{"kind": "quota"}]
            zed.photograph("error")

            with desk.expecting(*DIALOG):
                zed.say("Build it")
            zed.allow()
            with desk.expecting(*ANSWER) as reasons:
                zed.press("Escape", lambda: desk.asked("session/cancel"))
            assert reasons == ["cancelled"]
            zed.photograph("stopped")

        desk.recording.unlink()
        with zed.started():
            zed.new_thread()
            zed.press("F7")
            zed.photograph("threads")
            assert [each["title"] for each in desk.sent("result", "sessions")[-1]] == [
                "Run the tests"
            ]
            zed.press("Return", lambda: desk.asked("session/load"))
            until(lambda: "make all" in desk.sent(*UPDATE, "title"))
            assert "Your Antigravity quota is used up" in chat(desk)
            # Each of the two threads gets its list twice, since Zed can miss the first.
            until(lambda: len(desk.sent(*UPDATE, "availableCommands")) >= 4)
            zed.photograph("reopened")
            with desk.expecting(*ANSWER):
                zed.say("/usage ")
            zed.photograph("command-after-reopening")


def test_the_engine_channel(desk):
    module = desk.write("calc/src/__init__.py", "VERSION = 1\n")
    with Model() as model:
        model.script(
            run_command("echo one; sleep 2; echo two; exit 3", desk.project),
            "It failed.",
            edit_file(module, "1", "2"),
            "Raised.",
        )
        config = f"record = '{desk.recording}'\n{config_toml(model)}"
        desk.write(".config/agyproxy/config.toml", config)
        with installed(desk, "--channel", "engine", "-b", engine_program()) as zed, zed.started():
            zed.new_thread()
            allowed(zed, "Count to two", "engine-command")
            output = "".join(desk.sent(*UPDATE, "_meta", "terminal_output", "data"))
            assert "content" not in desk.sent(*DIALOG)[0]
            assert output.split() == ["one", "two"]
            assert desk.sent(*UPDATE, "_meta", "terminal_exit", "exit_code") == [3]
            assert "__init__.py" in allowed(zed, "Raise the version", "engine-edit")["title"]
            until(lambda: module.read_text() == "VERSION = 2\n")
