import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy import AgentMessageChunk, ToolCall, ToolCallUpdate, Update
from agyproxy.antigravity.channels.stream_json.translate import Ended, Translator, to_error
from tests import schema


def step(index, step_type, state="DONE", **more):
    body = {"step_index": index, "step_type": step_type, "state": state, **more}
    return {"event": "step_update", "step_update": body}


def result(status="SUCCESS", **more):
    return {"event": "result", "result": {"status": status, **more}}


def translate(*events):
    translator = Translator("s")
    return [each for event in events for each in translator.feed(json.dumps(event).encode())]


def statuses(events):
    return [(each.tool_call_id, each.status) for each in events if type(each) is ToolCallUpdate]


def test_a_refused_tool_that_ends_done_is_never_shown_as_completed():
    events = translate(
        step(1, "tool", tool_name="edit_file"),
        step(2, "tool", tool_name="run_command"),
        result(denied_actions=[{"action": "command"}]),
    )
    assert statuses(events) == [(":1", "completed"), (":2", "failed")]


def test_a_tool_that_outlives_its_turn_stays_open_until_it_ends():
    turn = [step(1, "tool", "ACTIVE", tool_name="run_command"), result()]
    assert statuses(translate(*turn)) == []
    late = step(1, "tool", tool_info={"output": "ok"})
    assert statuses(translate(*turn, late)) == [(":1", "completed")]


@pytest.mark.parametrize("status", ["ERROR", "CANCELLED", None, 0])
def test_any_other_status_is_a_failure_whose_stale_response_is_not_shown(status):
    (ended,) = translate(result(status, response="the previous answer"))
    assert ended.error


def test_a_response_without_deltas_is_shown():
    assert translate(result(response="hi"))[0].text == "hi"


def test_retries_are_mentioned_once():
    events = translate(*(step(index, "error_message") for index in range(9)))
    assert len([each for each in events if isinstance(each, Update)]) == 1


def test_only_a_missing_sign_in_asks_for_one():
    assert to_error("authentication failed or timed out", []).code == -32000
    assert to_error("a tool's authentication failed", ["AGY_ERROR: {"]).code == -32603


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
junk = st.recursive(
    scalars,
    lambda x: st.lists(x, max_size=2) | st.dictionaries(st.text(max_size=2), x),
    max_leaves=3,
)


def shaped(**members):
    """Each member is right, of any other type, or missing."""
    return st.fixed_dictionaries(
        {}, optional={k: st.one_of(v, v, junk) for k, v in members.items()}
    )


def words(text):
    return st.sampled_from(text.split())


steps = st.builds(
    lambda index, step_type, state, more: step(index, step_type, state, **more),
    st.integers(0, 3) | junk,
    words("tool tool subagent agent_response error_message") | junk,
    words("ACTIVE DONE ERROR") | junk,
    shaped(
        text_delta=st.text(),
        usage=shaped(input_tokens=st.integers()),
        tool_name=words("run_command call_mcp_tool edit_file"),
        tool_info=shaped(
            parameters=shaped(Path=st.text(), CommandLine=st.text(), ServerName=st.text()),
            output=st.text(),
            error=shaped(message=st.text()),
        ),
    ),
)
results = shaped(
    status=words("SUCCESS ERROR"),
    response=st.text(),
    denied_actions=st.lists(shaped(action=words("command mcp")), max_size=2),
).map(lambda body: {"event": "result", "result": body})
inits = shaped(conversation_id=st.text(), init=junk).map(lambda body: {"event": "init", **body})
lines = st.one_of(steps, steps, results, inits, junk).map(lambda each: json.dumps(each).encode())


@settings(max_examples=150)
@given(st.lists(lines | st.binary(max_size=20) | st.just(b"[" * 100_000), max_size=12))
def test_any_output_gives_valid_acp_and_every_call_ends_once(output):
    translator, open = Translator("s"), set()
    events = [event for line in output for event in translator.feed(line)] + translator.gone()
    for event in events:
        if isinstance(event, ToolCall):
            assert event.tool_call_id not in open
            open.add(event.tool_call_id)
        elif isinstance(event, ToolCallUpdate):
            open.remove(event.tool_call_id)
        elif isinstance(event, AgentMessageChunk):
            assert event.text
        elif isinstance(event, Ended):
            assert all(count >= 0 for count in (event.usage or {}).values())
        if isinstance(event, Update) and schema.SCHEMA.exists():
            assert schema.problems(json.loads(event.frame.line)) == []
    assert not open
