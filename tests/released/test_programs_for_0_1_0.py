"""Programs written to the manual of 0.1.0. Mend agyproxy if one fails, not the program."""

import importlib
import os
from pathlib import Path

import attrs
import pytest
import trio

from agyproxy import (
    AgentMessageChunk,
    Forward,
    Launch,
    Middleware,
    NewSession,
    Prompt,
    PromptResult,
    Proxy,
    SlashCommands,
    on,
    option,
    slash_command,
)
from agyproxy.acp.client import Client
from agyproxy.antigravity import KernelFix, phrases
from agyproxy.antigravity.tool_guard import ToolGuard
from agyproxy.records import SessionRecords
from agyproxy.testing import SIMULATED_KERNEL, Scenario, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import Kernel
from agyproxy.tools import ToolProvider
from antigravity_fix_sqlite import StorageFix

NAMES = (Path(__file__).with_name("0.1.0") / "names.txt").read_text("utf-8").split("\n\n")


@pytest.mark.parametrize("paragraph", NAMES, ids=lambda paragraph: paragraph.split()[0])
def test_the_names_that_it_showed_are_there(paragraph):
    module, *names = paragraph.split()
    assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []


class Brief(Middleware):
    @attrs.frozen
    class Options:
        seconds: float = option(30, "How long to wait", env={"OLD_NAME": float})

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        with trio.move_on_after(self.options.seconds):
            return await forward(request.appending("Be brief."))
        self.tell(request.session_id, "Stopped.")
        return PromptResult(stop_reason="cancelled")

    @on
    def arrows(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        return chunk.with_text(chunk.text.replace("→", "->"))


class Greeter(SlashCommands):
    @slash_command("Greet someone", hint="name")
    async def say_hello(self, request: Prompt, argument: str) -> str:
        return f"Hello, {argument}."


@on_mock_clock
async def test_handlers_options_and_commands():
    async with simulate(Brief.configured(seconds=600), Greeter()) as editor:
        assert (await editor.prompt("say a → b")).text == "a -> b"
        assert "Be brief." in editor.agent.prompts[0].text
        assert (await editor.prompt("/say-hello Ada")).text == "Hello, Ada."
        reply = await editor.prompt("sleep 3600")
        assert (reply.stop_reason, reply.seconds, reply.notices) == ("cancelled", 600, ["Stopped."])


class Reporter(KernelFix):
    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, result = self.turn, await forward(request)
        await forward(request.follow_up("Go on."))
        seen = [turn.session.mode, turn.prompts_sent, turn.tool_call_count, turn.cancelled]
        SessionRecords("reporter").write(request.session_id, {"seen": seen})
        return result

    @on
    def hide(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        hidden = chunk.text.startswith(phrases.FAILURES) or phrases.is_cancel_text(chunk.text)
        return None if hidden else chunk


@on_mock_clock
async def test_the_view_records_and_phrases():
    async def model(turn):
        if "Go on." not in turn.text:
            await turn.run("pytest", output="1 failed\n", exit_code=1, seconds=30)
            await turn.say("One test ", "fails.")
            await turn.fail("quota")

    async with simulate(Reporter(), agent=Kernel(profile="1.5", model=model)) as editor:
        assert (await editor.prompt("Test it")).text == "One test fails."
        record = SessionRecords("reporter").read(editor.opened["sessionId"])
        assert record == {"seen": ["default", 2, 1, False]}


class NoCommands(ToolGuard):
    rule = "This rule"

    def watches(self, session):
        return True

    def forbids(self, session, tool):
        return tool.built_in == "run_command"


@on_mock_clock
async def test_a_tool_guard():
    async with simulate(NoCommands()) as editor:
        assert (await editor.prompt("run echo hi")).text == "Refused."
        assert (await editor.prompt("edit a.py old new")).text == "Done."


class Watcher(StorageFix):
    async def new_steps(self, session_id, last_seen_idx):
        conversation = self.conversation(session_id)
        return await conversation.steps(after=last_seen_idx) if conversation else []


@on_mock_clock
async def test_reading_a_conversation(scratch_home):
    async with simulate(
        watcher := Watcher(), agent=Kernel(home=scratch_home / ".gemini")
    ) as editor:
        await editor.prompt("say Hello")
        steps = await watcher.new_steps(editor.opened["sessionId"], -1)
        assert [step.text for step in steps] == ["say Hello", "Hello"]


class Notebook(list[str]):
    pass


class Notes(ToolProvider):
    def tools(self, session):
        return [self.remember]

    async def remember(self, note: str) -> str:
        """Keep a note for later."""
        self.caller.state(Notebook).append(note)
        return f"Noted {len(self.caller.state(Notebook))}."


async def test_python_tools():
    async def model(turn):
        await turn.say(await turn.mcp("notes", "remember", {"note": "milk"}))

    async with simulate(Notes(), agent=Kernel(model=model, connect_mcp=True)) as editor:
        assert (await editor.prompt("Remember milk")).text == "Noted 1."


class Listener(Client):
    heard = ""

    @on
    def hear(self, chunk: AgentMessageChunk) -> None:
        self.heard += chunk.text


async def test_an_editor_in_code(tmp_path):
    client = Listener()
    async with client.connected(Proxy([Brief()], lambda: Launch(SIMULATED_KERNEL, os.environ))):
        await client.initialize()
        opened = await client.request(NewSession(cwd=str(tmp_path)))
        await client.request(Prompt.of(opened.session_id, "say a → b"))
    assert client.heard == "a -> b"


@on_mock_clock
async def test_a_scripted_agent():
    agent = ScriptedAgent()
    async with simulate(agent=agent) as editor:
        reply = editor.prompt("Hello")
        await agent.next("session/prompt")
        agent.say("Half an ans")
        agent.crash(3)
        assert "exited with status 3" in (await reply).error["message"]


def test_a_demo():
    async def play(editor):
        await editor.prompt("fail quota")

    assert "turn ends: end_turn" in Scenario("A failed turn looks normal.", play).run(None)
