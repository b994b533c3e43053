"""Chunks that arrive together may pass as one, and nobody is the worse for it."""

import json

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import AgentMessageChunk, Middleware, Place, on
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate


class Sees(Middleware):
    def __init__(self):
        self.texts = []

    @on
    def chunk(self, chunk: AgentMessageChunk) -> None:
        self.texts.append(chunk.text)


class SeesBursts(Sees):
    chunks_kept_apart = ("Error",)


async def turn_with(*middleware, play):
    async with simulate(*middleware, agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        prompt = await agent.next("session/prompt")
        play(agent)
        agent.end_turn(prompt)
        await reply
    return editor


@pytest.mark.parametrize("others", [[], [Sees]])
@on_mock_clock
async def test_chunks_are_joined_only_if_every_handler_allows_it(others):
    chunks, fix = ["a", "b", "Error: c", "d", "e"], SeesBursts()
    await turn_with(fix, *(each() for each in others), play=lambda agent: agent.say(*chunks))
    assert fix.texts == (chunks if others else ["ab", "Error: c", "de"])


texts = st.lists(
    st.sampled_from(['"', "\\", ",", "a", "é", "\n", "\ud83d", '"text":"']), max_size=5
).map("".join)
extras = st.sampled_from([{}, {}, {"messageId": "m"}, {"_meta": {"text": "x"}}])


@given(st.lists(st.tuples(texts, extras, st.sampled_from(["s1", "s1", "s2"])), max_size=8))
@on_mock_clock
async def test_the_handler_gets_all_of_the_text_and_the_editor_the_same_bytes(chunks):
    def play(agent):
        for text, extra, session in chunks:
            content = {"type": "text", "text": text}
            agent.update("agent_message_chunk", session, content=content, **extra)

    editor = await turn_with(fix := SeesBursts(), play=play)
    assert "".join(fix.texts) == "".join(text for text, _, _ in chunks)
    assert editor.received_lines == [json.dumps(frame).encode() for frame in editor.agent.sent]


@on_mock_clock
async def test_a_changed_burst_is_one_valid_chunk():
    class Shouts(Middleware):
        chunks_kept_apart = ()

        @on
        def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
            return chunk.with_text(chunk.text.upper())

    editor = await turn_with(Shouts(), play=lambda agent: agent.say("a", "b"))
    assert [update["content"]["text"] for update in editor.seen().updates] == ["AB"]


@on_mock_clock
async def test_a_replay_is_never_joined():
    async with simulate(fix := SeesBursts(), agent=(agent := ScriptedAgent())) as editor:
        agent.say("One message.", "Another.")
        await editor.idle()
    assert fix.texts == ["One message.", "Another."]


@pytest.mark.parametrize("id_first", [True, False])
@on_mock_clock
async def test_chunks_of_different_messages_are_not_joined(id_first):
    def play(agent):
        for id, text in [("m1", "a"), ("m1", "b"), ("m2", "c"), ("m2", "d")]:
            members = [("messageId", id), ("content", {"type": "text", "text": text})]
            agent.update("agent_message_chunk", **dict(members if id_first else members[::-1]))

    await turn_with(fix := SeesBursts(), play=play)
    assert fix.texts == ["ab", "cd"]


@pytest.mark.parametrize("id", ["m2", None])
@on_mock_clock
async def test_a_handler_can_change_the_message_id(id):
    class Renames(Middleware):
        @on
        def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
            assert chunk.message_id == "m1"
            return attrs.evolve(chunk, message_id=id)

    def play(agent):
        agent.update("agent_message_chunk", content={"type": "text", "text": "a"}, messageId="m1")

    [update] = (await turn_with(Renames(), play=play)).seen().updates
    assert (update.get("messageId"), update["content"]["text"]) == (id, "a")


class NearTheAgent(SeesBursts):
    place = Place.AGENT


class NearTheEditor(SeesBursts):
    place = Place.EDITOR


@on_mock_clock
async def test_only_the_place_that_wants_each_chunk_gets_them_apart():
    chain = NearTheEditor(), Sees(), NearTheAgent()
    editor = await turn_with(*chain, play=lambda agent: agent.say("a", "b", "c"))
    assert [each.texts for each in chain] == [["abc"], ["a", "b", "c"], ["abc"]]
    assert editor.received_lines == [json.dumps(frame).encode() for frame in editor.agent.sent]


@on_mock_clock
async def test_nothing_is_joined_for_one_that_wants_each_chunk_at_the_editors_end():
    class Last(Sees):
        place = Place.EDITOR

    chain = Last(), NearTheAgent()
    await turn_with(*chain, play=lambda agent: agent.say("a", "b"))
    assert [each.texts for each in chain] == [["a", "b"], ["a", "b"]]


@given(st.lists(st.sampled_from(["pass", "drop", "change", "send", "hold"]), max_size=8))
@on_mock_clock
async def test_what_a_handler_does_to_the_parts_of_a_burst_stays_in_order(orders):
    class Obeys(Middleware):
        @on
        def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
            self.release("s1")
            match chunk.text:
                case "change":
                    return chunk.with_text("CHANGED")
                case "send":
                    self.send(chunk.with_text("SENT"))
                case "hold":
                    self.hold(chunk, at_most=1)
            return None if chunk.text in ("drop", "hold") else chunk

    outcomes = {"drop": "", "change": "CHANGED", "send": "SENTsend"}
    chain = NearTheEditor(), Obeys()
    editor = await turn_with(*chain, play=lambda agent: agent.say(*orders))
    expected = "".join(outcomes.get(each, each) for each in orders)
    assert (editor.seen().text, "".join(chain[0].texts)) == (expected, expected)
