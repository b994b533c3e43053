"""Sessions from run to run, models, and compaction."""

import json
import subprocess

import pytest
import trio

from agyproxy import RpcError, paths
from agyproxy.antigravity.channels.engine import VERSION, wire
from tests.engine.environments import engine_python
from tests.engine.model import HttpError, Reply, Stall, Thought, run_command, write_file
from tests.engine_channel.test_engine_permissions import DEMO


async def test_a_session_is_listed_loaded_forked_and_deleted(connect, model, work):
    model.script(Reply(Thought("Hm."), "One ", "moment. ", run_command("echo hi", work)))
    model.script(write_file(work / "a", "x"), "Done.")
    model.always("Again.")
    async with connect() as editor:
        await editor.set_option("model", "gemini-3.8-pro")
        await editor.set_mode("yolo")
        live, id = await editor.prompt("First"), editor.session_id
        await editor.new_session()
    async with connect(session=False) as editor:
        [listed] = (await editor.request("session/list", {}))["sessions"]
        assert (listed["sessionId"], listed["title"]) == (id, "First")
        replay = await editor.load(id)
        assert (replay.user_messages, replay.text, replay.thoughts) == (["First"], live.text, "Hm.")
        assert replay.tool_calls == live.tool_calls
        assert editor.opened["modes"]["currentModeId"] == "default"
        assert not (await editor.resume(id)).text

        params = {"sessionId": id, "cwd": str(work), "mcpServers": []}
        fork = (await editor.request("session/fork", params))["sessionId"]
        assert (await editor.prompt("In the fork", fork)).text == "Again."
        await editor.prompt("In the first", id)
        prompts = [request.prompts for request in model.requests[-2:]]
        assert prompts == [["First", "In the fork"], ["First", "In the first"]]
        assert "gemini-3.8-pro" in model.requests[-1].path

        for each in (id, fork):
            await editor.request("session/delete", {"sessionId": each})
        assert (await editor.request("session/list", {}))["sessions"] == []
        assert not [path for path in paths.state_dir().rglob("*") if id in path.name]
    assert not list(paths.state_dir().home().glob(".gemini/**/*.db"))


async def test_two_windows_take_turns_in_one_session(connect, model):
    model.script(Reply(stall := Stall(), "Fine."))
    model.always("Fine.")
    async with connect() as first, connect(session=False, flags={"only": []}) as second:
        reply = first.prompt("One")
        await stall.reached()
        await second.load(first.session_id)
        assert (await second.prompt("Two")).error["data"]["kind"] == "session_in_use"
        stall.release()
        await reply
        for editor, text in ((second, "Two"), (first, "Three"), (second, "Four")):
            assert (await editor.prompt(text)).text == "Fine."
        assert (await first.load()).user_messages == ["One", "Two", "Three", "Four"]
    assert model.requests[-1].prompts == ["One", "Two", "Three", "Four"]


async def test_a_session_goes_on_if_opening_it_again_fails(connect, model):
    model.always("Fine.")
    async with connect() as editor:
        await editor.prompt("One")
        (paths.state_dir() / "engine/sessions" / editor.session_id / "session.json").write_text("{")
        with pytest.raises(RpcError, match="can't be read"):
            await editor.load()
        assert (await editor.prompt("Two")).text == "Fine."


async def test_a_new_model_and_level_keep_the_history(connect, model):
    model.always("Fine.")
    async with connect() as editor:
        models = editor.opened["configOptions"][0]["options"]
        assert [(m["value"], m["_meta"]["contextWindow"]) for m in models] == [
            *model.listed.items()
        ]
        await editor.prompt("One")
        await editor.set_option("model", "gemini-3.8-pro")
        await editor.set_option("thought_level", "high")
        await editor.prompt("Two")
        with pytest.raises(RpcError, match="Choose from: gemini"):
            await editor.set_option("model", "gemini-0")
    last = model.requests[-1]
    assert (last.prompts, "gemini-3.8-pro" in last.path) == (["One", "Two"], True)
    assert last.body["generationConfig"]["thinkingConfig"]["thinkingLevel"].lower() == "high"


async def test_a_small_local_model_gets_the_light_preset_and_no_web(connect, model):
    model.listed = {"small": 8192, "large": 200_000}
    model.always("Fine.")
    async with connect(api="openai", base_url=f"{model.url}/v1") as editor:
        await editor.prompt("One")
        await editor.set_option("model", "large")
        await editor.prompt("Two")
    small, large = model.requests
    assert len(json.dumps(small.body)) < len(json.dumps(large.body)) / 2
    assert "invoke_subagent" in large.tools - small.tools
    assert not {"search_web", "read_url_content", "generate_image"} & large.tools


@pytest.mark.parametrize("api", ["gemini", "openai"])
async def test_compact_replaces_the_conversation_with_a_summary(connect, model, api):
    model.summary = "<summary>We spoke of owls.</summary>"
    filler = [" ".join(f"w{turn}x{n}" for n in range(500)) for turn in range(3)]
    model.script(*filler, "Fine.")
    async with connect(api=api) as editor:
        assert "nothing to compact" in (await editor.prompt("/compact")).text
        for turn in range(3):
            await editor.prompt(f"Turn {turn}")
        assert (await editor.prompt("/compact")).text == "The conversation was compacted."
        assert (await editor.prompt("Next")).text == "Fine."
    assert "We spoke of owls." in model.requests[-1].text
    assert any("w0x499" in each.text for each in model.requests if each.compaction)
    assert "w0x499" not in model.requests[-1].text


async def test_a_failed_summary_loses_nothing(connect, model):
    model.summary = HttpError(400)
    model.script("Owls hoot.", "Fine.")
    async with connect() as editor:
        await editor.prompt("First")
        assert (await editor.prompt("/compact")).error
        model.summary = lambda request: f"<summary>{request.text}</summary>"
        assert (await editor.prompt("Next")).text == "Fine."
    assert "Owls hoot." in model.requests[-1].text


async def test_a_stop_during_a_summary_loses_nothing(connect, model):
    model.summary = Reply(stall := Stall())
    model.script("Owls hoot.", "Fine.")
    async with connect() as editor:
        await editor.prompt("First")
        reply = editor.prompt("/compact")
        await stall.reached()
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        model.summary = lambda request: f"<summary>{request.text}</summary>"
        assert (await editor.prompt("Next")).text == "Fine."
    assert "Owls hoot." in model.requests[-1].text


async def test_a_full_context_is_compacted_by_itself(connect, model):
    model.listed = {"small": 16_000}
    model.script(Reply("Long.", output=9000), "Fine.")
    async with connect(api="openai") as editor:
        await editor.prompt("First")
        reply = await editor.prompt("Next")
    assert (reply.text, reply.notices) == (
        "Fine.",
        ["The conversation was compacted to fit the model."],
    )


_CHECK = """
import json, sys
from google.antigravity.proto import localharness_pb2 as engine
from google.protobuf import json_format
for message in json.load(sys.stdin):
    kind = engine.InitializeConversationEvent if "config" in message else engine.InputEvent
    json_format.ParseDict(message, kind())
"""


async def test_every_message_fits_the_package_s_descriptors(connect, model, work, monkeypatch):
    async def noting(self, message, send=wire.Wire.send):
        sent.append(message)
        await send(self, message)

    sent = []
    monkeypatch.setattr(wire.Wire, "send", noting)
    model.script(write_file(work / "a", "x"), run_command("true", work))
    async with connect(session={"mcpServers": [DEMO]}) as editor:
        editor.permission = None
        reply = editor.prompt("Go")
        editor.choose(await editor.next("session/request_permission"), "allow")
        await editor.next("session/request_permission")
        editor.cancel()
        await reply
    kinds = {"config", "userInput", "policyDecisionResponse", "toolResponse", "haltRequest"}
    assert {kind for message in sent for kind in message} == kinds
    assert sent[0]["config"]["harnessSideTools"]["runCommand"]["maxTimeoutMs"] > 7 * 86_400_000
    assert "enabledHooks" not in sent[0]["config"]
    check = [engine_python(VERSION), "-c", _CHECK]
    await trio.run_process(check, stdin=json.dumps(sent).encode(), stdout=subprocess.DEVNULL)
