"""What the author of a middleware is told, by agyproxy and by type checkers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agyproxy import UserError
from agyproxy.settings import Settings
from agyproxy.testing import on_mock_clock, simulate

ROOT = Path(__file__).parents[2]
HEAD = "import attrs\nfrom agyproxy import *\n\nclass Mine(Middleware):\n"
OPTIONS = "@attrs.frozen\nclass Options:\n limit: int = option(1, 'The most')"


def load(folder, body, more="", assignments=()):
    source = HEAD + "".join(f"    {line}\n" for line in body.splitlines()) + more
    (folder / "mine.py").write_text(source)
    return Settings.gather(assignments=assignments, only=[], load=[folder / "mine.py"])


@pytest.mark.parametrize(
    ("handler", "cure"),
    [
        ("def see(self, chunk): ...", "annotate its first parameter with a message class"),
        ("def see(self, chunk: Update): ...", "annotate its result: `-> None` to watch"),
        ("def see(self, chunk: str) -> None: ...", "annotate `chunk` with requests or notif"),
        ("def see(self, chunk: 'Chunk') -> None: ...", "name 'Chunk' is not defined"),
        ("async def see(self, chunk: Update) -> None: ...", "write it as `def see(self, message)`"),
        ("def see(self, request: Prompt, forward): ...", "write it as `async def see(self, req"),
        ("async def see(self, request: Prompt): ...", "write it as `async def see(self, request"),
        ("async def see(self, r: Prompt, forward) -> Done: ...", "it must return a PromptResult"),
    ],
)
def test_a_wrong_signature(tmp_path, caplog, handler, cure):
    assert [each.name for each in load(tmp_path, f"@on\n{handler}").middleware()] == ["recovery"]
    assert f"Mine.see: {cure}" in caplog.text


@pytest.mark.parametrize(
    ("handler", "cure"),
    [
        ("async def see(self, r: Prompt, forward): await forward(r)", "return a PromptResult"),
        ("async def see(self, r: Prompt, forward): await forward(r.text)", "pass the request"),
        ("def see(self, c: TextChunk) -> TextChunk: return len(c.text)", "return a notification"),
        ("def see(self, c: TextChunk) -> TextChunk: return c.text", "return a notification"),
        ("def see(self, c: TextChunk) -> None: self.turn", "use self.session(message).turn"),
    ],
)
@on_mock_clock
async def test_a_wrong_value_is_named_and_bypassed(tmp_path, caplog, handler, cure):
    middleware = load(tmp_path, f"@on\n{handler}").middleware()
    async with simulate(*middleware, allow_faults=True) as editor:
        assert (await editor.prompt("hello")).text == "hello"
    assert "'mine' failed in see" in caplog.text
    assert cure in caplog.text


@pytest.mark.parametrize("name", ["cancel", "send", "start", "session", "log", "view", "place"])
def test_a_handler_that_hides_an_attribute(tmp_path, caplog, name):
    loaded = load(tmp_path, f"@on\ndef {name}(self, message: Cancel) -> None: ...").middleware()
    assert [each.name for each in loaded] == ["recovery"]
    assert f"Mine.{name}: this handler hides Middleware.{name}; rename it" in caplog.text


@pytest.mark.parametrize(
    ("ending", "cure"),
    [
        ("None: self.hold(c, at_most=9)", "annotate it `-> TextChunk | None`"),
        ("TextChunk: self.hold(c, at_most=9); return c", "return None after `hold`"),
    ],
)
@on_mock_clock
async def test_holding_a_message_that_also_goes_on(tmp_path, caplog, ending, cure):
    middleware = load(tmp_path, f"@on\ndef see(self, c: TextChunk) -> {ending}").middleware()
    async with simulate(*middleware, allow_faults=True) as editor:
        assert (await editor.prompt("hello")).text == "hello"
    assert "Mine.see held a message that it also passes on" in caplog.text
    assert cure in caplog.text


@pytest.mark.parametrize(
    ("body", "warned"),
    [
        ("@slash_command('Greet')\n async def hello(self, request, argument): ...", False),
        ("async def find_commands(self, session): ...", False),
        ("async def hello(self, request, argument): ...", True),
    ],
)
def test_a_slash_command_counts_as_a_handler(tmp_path, caplog, body, warned):
    load(tmp_path, "pass", f"class Greeter(SlashCommands):\n {body}\n").middleware()
    assert ("'greeter' has no handler" in caplog.text) is warned


def test_a_cycle(tmp_path):
    other = "class Other(Middleware):\n    before = ['mine']\n"
    with pytest.raises(UserError, match=r"mine → other → mine\. Change the `place`, `before`"):
        load(tmp_path, "before = ['other']", other).proxy()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("mine.limt=2", "Unknown mine option 'limt'. The nearest is 'limit'."),
        ("mine.limit=many", "expected a whole number, not 'many' in mine.limit"),
        ("min.limit=2", "Unknown fix 'min'. The nearest is 'mine'."),
    ],
)
def test_a_bad_option(tmp_path, assignment, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(tmp_path, OPTIONS, assignments=[assignment]).proxy()


def test_options_that_are_no_attrs_class(tmp_path, caplog):
    load(tmp_path, "class Options:\n limit: int = 1").middleware()
    assert "decorate Mine.Options with @attrs.frozen" in caplog.text


TYPED = """\
from agyproxy import AgentMessageChunk, Done, Forward, Middleware, Prompt, PromptResult, on
from agyproxy import SlashCommands, slash_command

Rest = Forward[Prompt, PromptResult]

class Right(SlashCommands):
    @on
    async def prompt(self, request: Prompt, forward: Rest) -> PromptResult:
        return await forward(request.appending("Be brief."))
    @on
    def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        return chunk.with_text("")
    @slash_command("Greet")
    async def hello(self, request: Prompt, argument: str) -> str:
        return argument

class WrongValue(Middleware):
    @on
    async def prompt(self, request: Prompt, forward: Rest) -> PromptResult:
        return Done()

class WrongAnnotation(Middleware):
    @on
    async def prompt(self, request: Prompt, forward: Rest) -> Done:
        return Done()

class WrongNotification(Middleware):
    @on
    def chunk(self, chunk: AgentMessageChunk) -> str:
        return chunk.text

class WrongCommand(SlashCommands):
    @slash_command("Count")
    async def count(self, request: Prompt, argument: str) -> int:
        return 1
"""


def assert_each_mistake_is_caught(line_numbers):
    lines = TYPED.splitlines()
    flagged = {re.findall(r"class (\w+)", "\n".join(lines[:n]))[-1] for n in line_numbers}
    assert flagged == set(re.findall(r"class (Wrong\w+)", TYPED))


def test_mypy_catches_a_wrong_result_type(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "typed.py"]
    env = os.environ | {"MYPYPATH": str(ROOT)}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert_each_mistake_is_caught(map(int, re.findall(r"typed\.py:(\d+): error", output)))


def test_pyright_catches_a_wrong_result_type(tmp_path, node_modules):
    (tmp_path / "typed.py").write_text(TYPED)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    pyright = ["node", node_modules / "pyright/index.js", "--pythonpath", sys.executable]
    done = subprocess.run([*pyright, "--outputjson"], cwd=tmp_path, capture_output=True, text=True)
    found = json.loads(done.stdout or pytest.fail(done.stderr))["generalDiagnostics"]
    assert_each_mistake_is_caught(each["range"]["start"]["line"] + 1 for each in found)
