import itertools

import pytest
import trio

from agyproxy import SlashCommands, slash_command
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import read_recording
from antigravity_fix_text import Text


@on_mock_clock
async def test_problem():
    async with simulate() as editor:
        text = (await editor.prompt("leak ;; latex ;; mermaid")).text
    assert "<SYSTEM_MESSAGE>" in text
    assert "$a \\le b$" in text
    assert "a[API (Prod)]" in text


@on_mock_clock
async def test_solution_live_and_on_replay():
    async with simulate(Text()) as editor:
        assert (await editor.prompt("leak ;; latex")).text == "So a ≤ b, and x → y."
        assert 'a["API (Prod)"]' in (await editor.prompt("mermaid")).text
        await editor.prompt("say Finally $\\pi$")
        live = editor.seen().text
        replay = await editor.load()
    assert replay.text == live
    assert replay.user_messages[-1] == "say Finally $\\pi$"


@on_mock_clock
async def test_the_recorded_echo(recordings):
    path = recordings / "captures/1.5.0-cancel.ndjson"
    frames = [line.frame.get("params", {}).get("update", {}) for line in read_recording(path)]
    chunks = [frame["content"]["text"] for frame in frames if "content" in frame][:7]
    assert chunks[-1] == "</SYSTEM_MESSAGE>"
    async with simulate(Text(), agent=Kernel(model=lambda turn: turn.say(*chunks))) as editor:
        assert not (await editor.prompt("Go.")).of_kind("agent_message_chunk")


@on_mock_clock
async def test_held_text_precedes_a_tool_call_a_thought_and_the_answer():
    async def model(turn):
        await turn.say("It is $1")
        await turn.read("a")
        await turn.say("Then $2")
        await turn.think("Or $3")
        await turn.say("So $4")

    async with simulate(Text(), agent=Kernel(model=model)) as editor:
        reply = await editor.prompt("Go.")
    order = [u["content"]["text"] if "content" in u else u.get("status") for u in reply.updates]
    shown = "".join(filter(None, order))
    assert shown == "It is $1in_progresscompletedThen $2Or $3So $4"


@on_mock_clock
async def test_held_text_is_shown_after_a_pause_and_before_an_error():
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(Text(), agent=agent) as editor:
        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        agent.say("It is $5")
        await trio.sleep(3)
        assert reply.text == "It is $5"
        agent.say(" or $6")
        agent.refuse(prompt, "Broken")
        assert (await reply).text == "It is $5 or $6"


@on_mock_clock
async def test_sessions_thoughts_and_turns_share_no_state():
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(Text(), agent=agent) as editor:
        await editor.new_session()
        one, two = editor.prompt("Go.", "s1"), editor.prompt("Go.", "s2")
        prompts = [await agent.next("session/prompt") for _ in range(2)]
        agent.update("agent_thought_chunk", content={"type": "text", "text": "```\n"})
        agent.say("$a \\l")
        agent.say("```\n$\\pi$", session_id="s2")
        agent.say("e b$")
        for prompt in prompts:
            agent.end_turn(prompt)
        assert ((await one).text, (await two).text) == ("a ≤ b", "```\n$\\pi$")

        again = editor.prompt("Go.", "s2")
        prompt = await agent.next("session/prompt")
        agent.say("$\\pi$", session_id="s2")
        agent.end_turn(prompt)
        assert (await again).text == "π"


@on_mock_clock
async def test_left_alone():
    chunks = ["# Title\n\nUse `", "Arc<Context>", "` for $5 each.\n``", "`sh\necho $x\n", "```", ""]
    async with simulate(Text(), agent=Kernel(model=lambda turn: turn.say(*chunks))) as editor:
        assert (await editor.prompt("Go.")).text == "".join(chunks)
        assert not list(editor.traffic.made_or_changed())


@pytest.mark.parametrize(
    ("fix", "name"),
    [(Text, "another"), (lambda: Text.configured(latex=False, mermaid=False), "antigravity-acp")],
)
@on_mock_clock
async def test_other_agents_and_options(fix, name):
    agent, text = ScriptedAgent(name), "$\\pi$\n```mermaid\ngraph TD\na[f(x)]\n```"
    async with simulate(fix(), agent=agent) as editor:
        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        agent.say(text)
        agent.end_turn(prompt)
        assert (await reply).text == text


@on_mock_clock
async def test_what_ask_prints_stays_as_the_model_wrote_it():
    async with simulate(Text(), start=False) as editor:
        await editor.initialize("agyproxy")
        await editor.new_session()
        assert (await editor.prompt("say $a \\le b$")).text == "$a \\le b$"


async def messages_after(*chunks):
    """The text of each message that the editor got, given the agent's (id, text) chunks."""
    async with simulate(Text(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        for id, text in chunks:
            named = {"messageId": id} if id else {}
            agent.update("agent_message_chunk", content={"type": "text", "text": text}, **named)
        agent.end_turn(prompt)
        updates = (await reply).updates
    runs = itertools.groupby(updates, lambda update: update.get("messageId"))
    return [(id, "".join(each["content"]["text"] for each in run)) for id, run in runs]


@pytest.mark.parametrize("ids", [("m1", "m2"), (None, "m2"), ("m1", None)])
@pytest.mark.parametrize(
    "texts",
    [
        ("It is $5", " or so."),
        ("So $a \\l", "e b$."),
        ("<SYSTEM_MESSAGE>\nOpen", "Kept.</SYSTEM_MESSAGE>"),
        ("```mermaid\ngraph TD\na[f(", "x)]\n```"),
    ],
)
@on_mock_clock
async def test_text_stays_in_its_message(ids, texts):
    chunks = list(zip(ids, texts, strict=True))
    assert await messages_after(*chunks) == chunks


@on_mock_clock
async def test_each_message_has_its_own_code_fences():
    code, formula = "```\n", "$\\pi$"
    shown = await messages_after(("m1", code), ("m2", "$\\p"), ("m2", "i$"), ("m1", formula))
    assert shown == [("m1", code), ("m2", "π"), ("m1", formula)]


@on_mock_clock
async def test_a_commands_reply_is_neither_changed_nor_held():
    class Price(SlashCommands):
        @slash_command("Say the price")
        async def price(self, request, argument):
            return "$\\pi$ is $5"

    async with simulate(Text(), Price()) as editor:
        assert (await editor.prompt("/price")).text == "$\\pi$ is $5"
