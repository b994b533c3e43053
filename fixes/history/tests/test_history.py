import itertools
import json

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import as_note
from agyproxy.antigravity.conversation.steps import Call, Status, Step
from agyproxy.antigravity.conversation.titles import title_of
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import PROFILES
from antigravity_fix_history import HistoryFix
from antigravity_fix_history.align import Key, align
from antigravity_fix_history.updates import stored_updates
from tests.engine.samples import SESSION, change, install, story

FILLER = " ".join(f"w{n}" for n in range(1200))
STORIES = {
    "chat": [
        "user: Say hello.",
        "thought: The user greets me. I will greet back.",
        "agent: Hello, world. π ≤ 4",
        "user: What is 2 + 2?",
        "thought: Simple sum.",
        "agent: 2 + 2 = 4.",
    ],
    "tools": [
        "user: Use the tools.",
        "thought: Run it first.",
        "agent: Running a command.",
        "completed: call-1",
        "completed: call-2",
        "failed: call-3",
        "completed: call-4",
        "agent: All three tools ran.",
    ],
    "interrupted": [
        "user: Write a lot.",
        "thought: Long answer.",
        "agent: Part one. ",
        "user: Sleep.",
        "failed: call-1",
        "user: Are you there?",
        "agent: Back again.",
        "user: Write more.",
        "thought: Unfinished thought.",
        "agent: Half a sen",
    ],
    "tasks": [
        "user: Run a slow job.",
        "completed: call-1",
        "agent: It runs in the background.",
        "agent: \n\n",
        "agent: It finished.",
        "user: Delegate the count.",
        "completed: call-2",
        "agent: Delegated.",
        "agent: \n\n",
        "agent: The subagent is done.",
    ],
    "orphan-checkpoint": [
        line for n in range(5) for line in (f"user: Filler {n}.", f"agent: {FILLER}")
    ],
}
PARTS = ("thoughts", "messages", "tools")
OMISSIONS = [omit for size in range(4) for omit in itertools.combinations(PARTS, size)]


@pytest.fixture
def kernel(scratch_home):
    return Kernel("1.2.1", home=scratch_home / ".gemini")


def replaying(*updates):
    """A kernel that replays exactly these updates."""
    agent = ScriptedAgent("antigravity-acp")

    def load(params):
        for update in updates:
            agent.notify("session/update", {"sessionId": params["sessionId"], "update": update})
        return {}

    agent.results["session/load"] = load
    return agent


def text(speaker, text):
    return {"sessionUpdate": f"{speaker}_chunk", "content": {"type": "text", "text": text}}


async def replay_of(agent, *fixes):
    async with simulate(*fixes, agent=agent) as editor:
        return await editor.load(SESSION)


@on_mock_clock
async def test_problem_replies_are_missing_and_a_cancelled_command_is_completed(kernel):
    install("interrupted")
    replay = await replay_of(kernel)
    assert (replay.text, replay.thoughts) == ("", "")
    assert [call["status"] for call in replay.tool_calls] == ["completed"]


@pytest.mark.parametrize("omit", OMISSIONS, ids="+".join)
@pytest.mark.parametrize("name", STORIES)
@on_mock_clock
async def test_solution_each_sample_is_whole_whatever_the_kernel_omits(kernel, name, omit):
    install(name)
    kernel.profile = attrs.evolve(PROFILES["1.5"], replay_omits=omit)
    assert story((await replay_of(kernel, HistoryFix())).updates) == STORIES[name]


@pytest.mark.parametrize("name", STORIES)
@on_mock_clock
async def test_solution_even_if_nothing_is_replayed(name):
    install(name)
    assert story((await replay_of(replaying(), HistoryFix())).updates) == STORIES[name]


@pytest.mark.parametrize("omit", [(), ("tools",)])
@on_mock_clock
async def test_solution_tool_calls_have_their_results(kernel, omit):
    install("tools")
    kernel.profile = attrs.evolve(PROFILES["1.5"], replay_omits=omit)
    command, read, missing, mcp = (await replay_of(kernel, HistoryFix())).tool_calls
    assert (command["title"], command["kind"]) == ("echo hi; exit 3", "execute")
    assert {"exitCode": 3, "combinedOutput": "hi\r\n"}.items() <= command["rawOutput"].items()
    assert read["content"][0]["content"]["text"] == "alpha\nbeta\n"
    assert read["locations"] == [{"path": "/tmp/ws/notes.txt"}]
    assert "missing.txt" in missing["rawOutput"]
    assert mcp["rawOutput"] == "echo: ping"


@on_mock_clock
async def test_solution_a_cancelled_command_is_never_called_completed(kernel):
    install("interrupted")
    replay = await replay_of(kernel, HistoryFix())
    assert {update["status"] for update in replay.updates if "status" in update} == {"failed"}


@on_mock_clock
async def test_solution_a_call_is_recognised_under_a_new_id():
    [(payload,)] = change(install("interrupted"), "SELECT step_payload FROM steps WHERE idx = 4")
    arguments = payload[payload.index(b'{"CommandLine"') :].partition(b"}")[0].decode() + "}"
    call = {"toolCallId": "call_99", "title": "x", "status": "completed", "rawInput": arguments}
    replay = await replay_of(replaying({"sessionUpdate": "tool_call", **call}), HistoryFix())
    assert [(c["toolCallId"], c["status"]) for c in replay.tool_calls] == [("call_99", "failed")]
    assert story(replay.updates)[3:6] == ["user: Sleep.", "failed: call_99", "user: Are you there?"]


@on_mock_clock
async def test_solution_a_call_that_never_got_a_row_is_not_completed():
    change(install("tools"), "DELETE FROM steps WHERE idx > 3")
    replay = await replay_of(replaying(), HistoryFix())
    assert story(replay.updates)[-2:] == ["failed: call-2", "failed: call-3"]


@on_mock_clock
async def test_text_that_the_kernel_splits_or_rewords_is_not_shown_twice():
    install("chat")
    agent = replaying(
        text("user_message", "Say hello. [image]"),
        text("agent_message", "Hello, "),
        text("agent_message", "world. π ≤ 4"),
        text("user_message", "What is 2 + 2?"),
    )
    assert story((await replay_of(agent, HistoryFix())).updates) == [
        "user: Say hello. [image]",
        STORIES["chat"][1],
        "agent: Hello, ",
        "agent: world. π ≤ 4",
        *STORIES["chat"][3:],
    ]


KEYS = st.builds(Key, st.sampled_from(["user", "agent", "tool_call"]), st.integers(0, 3))


def shown(replayed, stored):
    return [stored[s] if r is None else replayed[r] for r, s in align(replayed, stored)]


@given(st.lists(st.tuples(KEYS, st.booleans()), max_size=30))
def test_any_part_of_a_conversation_is_completed_to_the_whole(items):
    stored = [key for key, _ in items]
    assert shown([key for key, kept in items if kept], stored) == stored


@given(st.lists(KEYS, max_size=20), st.lists(KEYS, max_size=20))
def test_no_replay_loses_anything_or_shows_anything_twice(replayed, stored):
    order = [r for r, _ in align(replayed, stored) if r is not None]
    assert order == list(range(len(replayed)))
    result = shown(replayed, stored)
    assert all(result.count(k) <= max(replayed.count(k), stored.count(k)) for k in result)


@on_mock_clock
async def test_notes_to_the_model_are_not_restored_as_the_users(kernel):
    prompt = [{"type": "text", "text": text} for text in ("say Hi.\n", as_note("Be brief."))]
    async with simulate(HistoryFix(), agent=kernel) as editor:
        await editor.prompt(prompt)
        assert story((await editor.load()).updates) == ["user: say Hi.\n", "agent: Hi."]
        [session] = (await editor.request("session/list", {}))["sessions"]
        assert session["title"] == "say Hi."


@on_mock_clock
async def test_another_session_streams_on_during_a_load():
    install("chat")
    agent = ScriptedAgent("antigravity-acp")
    del agent.results["session/load"]
    async with simulate(HistoryFix(), agent=agent) as editor:
        reply = editor.prompt("Talk.")
        load = editor.start("session/load", {"sessionId": SESSION, "cwd": "/", "mcpServers": []})
        await editor.idle()
        agent.say("Still here.")
        agent.end_turn(agent.messages("session/prompt")[0])
        assert (await reply).text == "Still here."
        agent.answer(agent.messages("session/load")[0], {})
        await editor.answer_to(load)
        assert story(editor.seen(SESSION).updates) == STORIES["chat"]
        assert story(editor.seen("s1").updates) == ["agent: Still here."]


@on_mock_clock
async def test_left_alone_a_complete_replay(scratch_home):
    install("chat")
    kernel = Kernel(home=scratch_home / ".gemini")
    [bare, fixed] = [await replay_of(kernel), await replay_of(kernel, HistoryFix())]
    assert sorted(map(json.dumps, fixed.updates)) == sorted(map(json.dumps, bare.updates))
    assert story(fixed.updates) == story(bare.updates)


@pytest.mark.parametrize("content", [None, b"", b"junk" * 2000])
@on_mock_clock
async def test_left_alone_the_recorded_replay_without_a_readable_database(recordings, content):
    if content is not None:
        install("chat").write_bytes(content)
    lines = (recordings / "captures/1.5.0-load-replay.ndjson").read_text().splitlines()
    frames = [json.loads(line)["frame"] for line in lines]
    updates = [frame["params"]["update"] for frame in frames if "update" in frame.get("params", {})]
    updates = [update for update in updates if "availableCommands" not in update]
    assert (await replay_of(replaying(*updates), HistoryFix())).updates == updates


@on_mock_clock
async def test_left_alone_another_agent_and_a_failed_load():
    install("chat")
    assert (await replay_of(ScriptedAgent(), HistoryFix())).updates == []
    agent = ScriptedAgent("antigravity-acp")
    del agent.results["session/load"]
    async with simulate(HistoryFix(), agent=agent) as editor:
        load = editor.start("session/load", {"sessionId": SESSION, "cwd": "/", "mcpServers": []})
        await editor.idle()
        agent.say("Partly.", session_id=SESSION)
        agent.crash()
        assert "error" in await editor.answer_to(load)
        assert editor.seen(SESSION).text == "Partly."


@on_mock_clock
async def test_listed_sessions_get_titles_and_dates():
    broken, titled = "0" * 32, "1" * 32
    install("tools")
    install("chat", broken).write_bytes(b"junk" * 2000)
    install("chat", titled)
    listed = [
        {"sessionId": SESSION, "cwd": "/", "title": "Session 11111111", "novelty": 1},
        {"sessionId": titled, "cwd": "/", "title": "Its own", "updatedAt": "2026-01-01T00:00:00Z"},
        {"sessionId": broken, "cwd": "/", "title": "Session 00000000"},
        {"sessionId": "../unknown", "cwd": "/"},
    ]
    agent = ScriptedAgent("antigravity-acp")
    agent.results["session/list"] = {"sessions": listed}
    async with simulate(HistoryFix(), agent=agent) as editor:
        first, *others = (await editor.request("session/list", {}))["sessions"]
    assert first == listed[0] | {"title": "Use the tools.", "updatedAt": "2026-12-30T02:40:29.966Z"}
    assert others == listed[1:]


@pytest.mark.parametrize(
    ("prompt", "title"),
    [
        ("\n  Fix\r\n\tthe \x1b[31mbug ", "Fix the [31mbug"),
        ("语" * 10**6, "语" * 79 + "…"),
        (as_note("Go on."), ""),
    ],
    ids=["one line", "long", "only a note"],
)
def test_titles(prompt, title):
    assert title_of(prompt) == title


@pytest.mark.parametrize(
    ("name", "key", "kind"),
    [
        ("client_view_file", "absolute_path", "read"),
        ("client_create_file", "target_file", "edit"),
        ("client_edit_file", "target_file", "edit"),
    ],
)
def test_a_call_that_went_through_the_editor_names_its_file(name, key, kind):
    step = Step(0, 132, Status.DONE, call=Call("1", name, f'{{"{key}": "/a"}}'))
    [call] = stored_updates([step])
    assert (call["kind"], call["locations"], call["status"]) == (
        kind,
        [{"path": "/a"}],
        "completed",
    )
