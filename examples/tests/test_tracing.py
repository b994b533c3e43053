import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agyproxy.testing import on_mock_clock, simulate
from examples.tracing import Tracing


@pytest.fixture
def traced():
    exporter, provider, tracing = InMemorySpanExporter(), TracerProvider(), Tracing()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing.tracer = provider.get_tracer("test")
    return simulate(tracing, installed=True), exporter.get_finished_spans


@on_mock_clock
async def test_a_turn_holds_its_calls_and_a_replay_adds_nothing(traced):
    run, spans = traced
    async with run as editor:
        reply = await editor.prompt("run echo private ;; create private.txt hi ;; run exit 1")
        await editor.load()
    *calls, turn = spans()
    assert [(each.name, each.status.is_ok) for each in calls] == [
        ("execute_tool execute", True),
        ("execute_tool edit", True),
        ("execute_tool execute", False),
    ]
    assert {each.parent.span_id for each in calls} == {turn.context.span_id}
    assert turn.attributes["gen_ai.usage.input_tokens"] == reply.result["usage"]["inputTokens"]
    assert not any("private" in each.to_json() for each in spans())


@on_mock_clock
async def test_failures_and_cancels_end_their_spans(traced):
    run, spans = traced
    async with run as editor:
        await editor.prompt("fail quota")
        reply = editor.prompt("run sleep 60")
        await trio.sleep(5)
        editor.cancel()
        await reply
    failed, call, cancelled = spans()
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "quota")
    assert (call.status.is_ok, call.parent.span_id) == (False, cancelled.context.span_id)
    assert cancelled.attributes["gen_ai.response.finish_reasons"] == ("cancelled",)
