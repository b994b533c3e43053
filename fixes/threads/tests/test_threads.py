import contextlib
import uuid

import pytest

from agyproxy import SlashCommands, as_note, slash_command
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_threads import Threads


@contextlib.asynccontextmanager
async def editor_named(name, agent=None):
    async with simulate(Threads(), agent=agent, start=False) as editor:
        await editor.initialize(name)
        await editor.new_session()
        yield editor


def titles(seen):
    return [update["title"] for update in seen.of_kind("session_info_update")]


def messages(seen):
    texts = {}
    for update in seen.updates:
        if update["sessionUpdate"].endswith("_chunk"):
            id = update.get("messageId")
            texts[id] = texts.get(id, "") + update["content"]["text"]
    return texts


async def fail_after(editor, text, message, data):
    reply = editor.prompt("Go.")
    prompt = await editor.agent.next("session/prompt")
    editor.agent.say(text)
    error = {"code": -32603, "message": message, "data": data}
    editor.agent.write({"jsonrpc": "2.0", "id": prompt["id"], "error": error})
    return await reply


@on_mock_clock
async def test_problem():
    async with simulate() as editor:
        reply = await editor.prompt("Hello")
        assert (titles(reply), messages(reply)) == ([], {None: "Hello"})
        assert (await editor.prompt([])).stop_reason == "end_turn"


@on_mock_clock
async def test_the_first_prompt_with_a_subject_gives_the_title(scratch_home):
    async with editor_named("any", Kernel(home=scratch_home / ".gemini")) as editor:
        await editor.prompt("/usage")
        reply = editor.prompt("sleep 5\n修复这个")
        await editor.idle()
        assert titles(reply) == ["sleep 5 修复这个"]
        await reply
        for reopen in (editor.idle, editor.load, editor.resume):
            await reopen()
            await editor.prompt("More.")
        assert titles(editor.seen()) == titles(reply)


@on_mock_clock
async def test_a_session_that_is_loaded_unused_gets_its_title():
    async with editor_named("acpx") as editor:
        await editor.load()
        assert titles(await editor.prompt("First.")) == ["First."]


@on_mock_clock
async def test_each_message_has_an_id_of_its_own_live_and_on_replay():
    async with editor_named("any") as editor:
        await editor.prompt("think Hm. ;; stream 2 ;; run true")
        await editor.prompt("Again.")
        assert list(messages(editor.seen()).values()) == ["Hm.", "word0 word1 ", "Done.", "Again."]
        assert len(messages(await editor.load())) == 6
        assert all(map(uuid.UUID, messages(editor.seen())))
        assert len(messages(editor.seen())) == 10


@pytest.mark.parametrize(("text", "ending"), [("Half", "\n"), ("```\nx", "\n```\n"), ("Ok\n", "")])
@on_mock_clock
async def test_an_error_starts_on_a_line_of_its_own(text, ending):
    async with editor_named("CodeCompanion.nvim", ScriptedAgent("antigravity-acp")) as editor:
        reply = await fail_after(editor, text, "Broken.", None)
    assert list(messages(reply).values()) == [text + ending]


@pytest.mark.parametrize(
    ("name", "message", "data", "shown", "notices"),
    [
        ("toad", "Why.", {"kind": "quota"}, {"kind": "quota", "details": "Why."}, []),
        ("toad", "Internal error", {"details": "Why."}, {"details": "Why."}, []),
        ("zed", "Why.", {"kind": "quota", "text": "Why", "code": 429}, {"kind": "quota"}, ["Why."]),
        ("zed", "Internal error", {"details": "Why."}, None, ["Why."]),
    ],
)
@on_mock_clock
async def test_an_errors_words_are_where_the_editor_looks(name, message, data, shown, notices):
    async with editor_named(name, ScriptedAgent("antigravity-acp")) as editor:
        reply = await fail_after(editor, "Half", message, data)
    assert (reply.error["message"], reply.error.get("data")) == ("Why.", shown)
    assert reply.notices == notices


@on_mock_clock
async def test_an_error_outside_a_turn_has_details_too():
    async with simulate(Threads(), agent=Kernel(signed_in=False), start=False) as editor:
        await editor.initialize("toad")
        answer = await editor.answer_to(editor.start("session/new", {"cwd": "/", "mcpServers": []}))
    assert answer["error"]["code"] == -32000
    assert answer["error"]["data"]["details"] == answer["error"]["message"]


@pytest.mark.parametrize("prompt", [[], "", " \n\u3000"])
@on_mock_clock
async def test_an_empty_prompt_is_refused(prompt):
    async with editor_named("any") as editor:
        assert (await editor.prompt(prompt)).error["code"] == -32602
        assert not editor.agent.prompts
        image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
        assert (await editor.prompt([image])).stop_reason == "end_turn"


@pytest.mark.parametrize(("name", "notices"), [("zed", ["No reply."]), ("any", [])])
@on_mock_clock
async def test_replayed_prompts_stay_apart(name, notices):
    def load(params):
        for text in ("One.", as_note("Go on."), "Two."):
            agent.update("user_message_chunk", content={"type": "text", "text": text})
        return {}

    agent = ScriptedAgent("antigravity-acp")
    agent.results["session/load"] = load
    async with editor_named(name, agent) as editor:
        replay = await editor.load()
    assert (replay.user_messages, replay.notices) == (["One.", "Two."], notices)
    assert len({each["messageId"] for each in replay.of_kind("user_message_chunk")}) == 2


@on_mock_clock
async def test_left_alone_the_agents_own_ids_and_other_agents():
    async with editor_named("any", agent := ScriptedAgent("antigravity-acp")) as editor:
        agent.update("agent_message_chunk", content={"type": "text", "text": "a"}, messageId="m")
        await editor.idle()
        assert messages(editor.seen()) == {"m": "a"}
    async with editor_named("zed", ScriptedAgent()) as editor:
        await fail_after(editor, "Half", "Internal error", {"details": "Why."})
        assert not list(editor.traffic.made_or_changed())


class Greeter(SlashCommands):
    @slash_command("Greet")
    async def greet(self, request, argument):
        return f"Hello, {argument}."


@on_mock_clock
async def test_the_reply_to_a_slash_command_is_a_message_of_its_own():
    async with simulate(Threads(), Greeter()) as editor:
        for text in ("/greet Ann", "/greet Bo", "say Bye."):
            await editor.prompt(text)
        assert list(messages(editor.seen()).values()) == ["Hello, Ann.", "Hello, Bo.", "Bye."]
