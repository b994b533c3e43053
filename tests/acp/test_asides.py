"""Where a notice, or a command's reply, lands in a reply that is streaming."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import SlashCommands, slash_command
from agyproxy.acp.shown_reply import ShownReply
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate

NOTICE = "\n\n> **agyproxy:** Hey\n\n"


class Teller(SlashCommands):
    @slash_command("Answer at once")
    async def ping(self, request, argument):
        return "Pong."


def chat(seen):
    return "".join(each["content"]["text"] for each in seen.of_kind("agent_message_chunk"))


async def interrupted(editor, teller, before):
    reply = editor.prompt("Go.")
    prompt = await editor.agent.next("session/prompt")
    editor.agent.say(before)
    await editor.idle()
    teller.tell(editor.session_id, "Hey")
    return reply, prompt


@pytest.mark.parametrize(
    ("before", "rest_of_block", "after"),
    [
        ("```sh\nrm -rf ./build", "/cache\n\nls\n```\n", "Done."),
        ("~~~~\n~~~\n\n", "```\n\n~~~~\n", "\nDone."),
        ("1. Run:\n\n   ```\n   a", "\n\n   b\n   ```\n", "2. Done."),
        ("| a |\n|---|\n", "| 1 |\n\n", "Done."),
        ("See [the gu", "ide](x), and ```this```.\r\n\r\n", "Done."),
        ("One.\n\n", "", "Two."),
        ("The only ", "paragraph.", ""),
    ],
)
@on_mock_clock
async def test_a_notice_waits_for_the_end_of_the_block(before, rest_of_block, after):
    async with simulate(teller := Teller(), agent=(agent := ScriptedAgent())) as editor:
        reply, prompt = await interrupted(editor, teller, before)
        await trio.sleep(1)
        agent.say(rest_of_block + after)
        agent.end_turn(prompt)
        assert chat(await reply) == before + rest_of_block + NOTICE + after


@pytest.mark.parametrize(
    ("before", "seconds", "shown"),
    [("Hm", 2, f"Hm{NOTICE}more"), ("```py\na", 30, f"```py\na\n```\n{NOTICE}```py\nmore")],
)
@on_mock_clock
async def test_a_reply_that_stands_still_does_not_keep_it_back(before, seconds, shown):
    async with simulate(teller := Teller(), agent=(agent := ScriptedAgent())) as editor:
        reply, prompt = await interrupted(editor, teller, before)
        await editor.until(lambda: reply.notices)
        assert trio.current_time() == pytest.approx(seconds, abs=0.1)
        agent.say("more")
        agent.end_turn(prompt)
        assert chat(await reply) == shown


@on_mock_clock
async def test_it_comes_before_the_tool_call_that_ends_the_message():
    async with simulate(teller := Teller(), agent=(agent := ScriptedAgent())) as editor:
        reply, _ = await interrupted(editor, teller, "Looking")
        agent.update("tool_call", toolCallId="1", title="ls")
        await editor.idle()
        assert (reply.notices, reply.updates[-1]["title"]) == (["Hey"], "ls")


@on_mock_clock
async def test_a_commands_reply_waits_too_and_precedes_its_answer():
    async with simulate(Teller(), agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("Go.")
        await agent.next("session/prompt")
        agent.say("```\nrm -rf ./build")
        await editor.idle()
        ping = editor.prompt("/ping")
        await trio.sleep(5)
        agent.say("/cache\n```\nDone.")
        assert "Pong." in (await ping).text
        await editor.idle()
        assert reply.text == "```\nrm -rf ./build/cache\n```\n\n\nPong.\n\nDone."


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("", ""),
        ("Whole.\n", ""),
        ("Half", "\n"),
        ("````md\n```\nx", "\n````\n"),
        ("> - ```\n>   x\n", ">   ```\n"),
        ("```\nx\n```", "\n"),
        ("```\n" + "x" * 10**5, "\n```\n"),
    ],
    ids=range(7),
)
def test_ending(text, ending):
    reply = ShownReply()
    reply._add(text)
    assert reply.ending() == ending


@given(st.lists(st.sampled_from(["`", "```", "~~~", "\n", "a", " "]), max_size=30))
def test_the_cuts_between_chunks_make_no_difference(pieces):
    whole, cut = ShownReply(), ShownReply()
    whole._add("".join(pieces))
    for piece in pieces:
        cut._add(piece)
        cut.ending()
    assert cut.ending() == whole.ending()
