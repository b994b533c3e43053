"""What no middleware changes is forwarded as it came, and a change loses nothing else."""

import json

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import (
    AgentMessageChunk,
    Middleware,
    Notification,
    Prompt,
    Request,
    RpcError,
    ToolCall,
    on,
)
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate
from tests.guarantees.strategies import extras, ids, seeds, texts, values


class Looks(Middleware):
    """Has everything decoded, and changes nothing."""

    @on
    def notification(self, message: Notification) -> Notification:
        return message

    @on
    async def any_request(self, request: Request, forward):
        return await forward(request)


class Changes(Middleware):
    @on
    def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        return chunk.with_text("changed")

    @on
    def tool(self, call: ToolCall) -> ToolCall:
        return attrs.evolve(call, title="changed")

    @on
    async def prompt(self, request: Prompt, forward):
        blocks = [attrs.evolve(block, text="changed") for block in request.prompt]
        result = await forward(attrs.evolve(request, prompt=blocks))
        return attrs.evolve(result, stop_reason="max_tokens")


def line(spaced=True, **members):
    separators = (" , ", " : ") if spaced else (",", ":")
    return json.dumps({"jsonrpc": "2.0", **members}, separators=separators).encode()


kinds = st.sampled_from(["agent_message_chunk", "tool_call", "plan", "from_the_future"])
updates = st.builds(
    lambda kind, extra, content: {"sessionUpdate": kind, "content": content, **extra},
    kinds,
    extras,
    values | texts.map(lambda text: {"type": "text", "text": text}),
)


@given(
    seed=seeds,
    method=st.sampled_from(["session/prompt", "session/new", "session/set_mode", "_x/unknown"]),
    id=ids,
    params=values | st.just({"sessionId": "s1", "prompt": [{"type": "hologram"}]}),
    stream=st.lists(updates | values, max_size=5),
    answer=st.dictionaries(st.just("result"), values, min_size=1)
    | st.just({"error": {"code": 7, "message": "no", "more": 1}}),
    spaced=st.booleans(),
)
@on_mock_clock
async def test_any_exchange_passes_byte_for_byte(seed, method, id, params, stream, answer, spaced):
    async with simulate(Looks(), agent=(agent := ScriptedAgent())) as editor:
        agent.results.clear()
        request = line(spaced, id=id, method=method, params=params)
        replies = [
            line(spaced, method="session/update", params={"sessionId": "s1", "update": update})
            for update in stream
        ] + [line(spaced, id=id, **answer)]

        editor.write(request + b"\n")
        await editor.idle()
        agent.write(b"\n".join(replies) + b"\n")
        await editor.idle()

        assert agent.received_lines[2:] == [request]
        assert editor.received_lines[2:] == replies


@given(seed=seeds, outer=extras, params=extras, inner=extras, innermost=extras)
@on_mock_clock
async def test_a_changed_message_keeps_what_we_dont_know(seed, outer, params, inner, innermost):
    def messages(text, reason):
        block = {"type": "text", "text": text, **innermost}
        prompt = {"sessionId": "s1", "prompt": [block], **params}
        chunk = {"sessionUpdate": "agent_message_chunk", "content": block, **inner}
        call = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": text, **inner}
        return [
            {"jsonrpc": "2.0", **outer, **message}
            for message in (
                {"id": 9, "method": "session/prompt", "params": prompt},
                {"method": "session/update", "params": {"sessionId": "s1", "update": chunk}},
                {
                    "method": "session/update",
                    "params": {"sessionId": "s1", "update": call} | params,
                },
                {"id": 9, "result": {"stopReason": reason, **inner}},
            )
        ]

    prompt, *replies = messages("original", "end_turn")
    async with simulate(Changes(), agent=(agent := ScriptedAgent())) as editor:
        editor.write(prompt)
        await agent.next("session/prompt")
        for reply in replies:
            agent.write(reply)
        await editor.answer_to(9)
        assert [agent.received[-1], *editor.received[2:]] == messages("changed", "max_tokens")


@pytest.mark.parametrize("value", [b"NaN", b"1e999", b'[-1e999,"\\" Infinity"]'])
@on_mock_clock
async def test_a_number_that_is_not_finite_survives_a_change(value):
    call = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "x", "rawInput": "VALUE"}
    update = line(method="session/update", params={"sessionId": "s1", "update": call})
    async with simulate(Changes(), agent=(agent := ScriptedAgent())) as editor:
        agent.write(update.replace(b'"VALUE"', value) + b"\n")
        await editor.idle()
        assert b'"title":"changed","rawInput":' + value in editor.received_lines[-1]


@pytest.mark.parametrize("around", [b"%s\r\n", b"\xef\xbb\xbf%s\n", b"\n \n%s\n"])
@on_mock_clock
async def test_line_ends_a_byte_order_mark_and_blank_lines_do_no_harm(around):
    async with simulate(agent=ScriptedAgent()) as editor:
        params = {"sessionId": "s1", "modeId": "m"}
        editor.write(around % line(id=5, method="session/set_mode", params=params))
        assert (await editor.answer_to(5))["result"] == {}
        assert len(editor.received) == 3


@on_mock_clock
async def test_an_edited_error_goes_out_edited():
    class Explains(Middleware):
        @on
        async def prompt(self, request: Prompt, forward):
            try:
                return await forward(request)
            except RpcError as error:
                error.message += " Try again."
                raise

    async with simulate(Explains(), agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        agent.refuse(await agent.next("session/prompt"), "Busy.", code=7, data=[1])
        assert (await reply).error == {"code": 7, "message": "Busy. Try again.", "data": [1]}
