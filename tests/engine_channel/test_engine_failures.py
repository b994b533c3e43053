"""Each failure is an error of a shared kind, after few requests, and the next prompt works."""

import socket

import psutil
import pytest

from agyproxy import RpcError
from tests.engine.model import Call, HttpError, Reply, Stall, Thought

APIS = pytest.mark.parametrize("api", ["gemini", "openai"])


@APIS
async def test_refusals_are_sorted_and_not_repeated(connect, model, api):
    cases = [
        (HttpError(400), "model"),
        (HttpError(401), "account"),
        (HttpError(403), "account"),
        (HttpError(404), "model"),
        (HttpError(429, "You exceeded your current quota."), "quota"),
        (Reply(finish="SAFETY"), "model"),
        (Reply("Half", HttpError(503)), "capacity"),
    ]
    async with connect(api=api) as editor:
        for count, (answer, kind) in enumerate(cases, 1):
            model.script(answer)
            reply = await editor.prompt("Go")
            assert (reply.error["data"]["kind"], len(model.requests)) == (kind, count)
        model.script("Back.")
        assert (await editor.prompt("Next")).text == "Back."


@APIS
@pytest.mark.parametrize(("code", "kind"), [(429, "rate_limit"), (500, "model"), (503, "capacity")])
async def test_retries_are_shown_and_bounded(connect, model, api, code, kind):
    model.script(HttpError(code), "Second try.", HttpError(code), HttpError(code))
    async with connect(api=api, retries=1) as editor:
        healed, failed = await editor.prompt("One"), await editor.prompt("Two")
    assert healed.text == "Second try."
    assert healed.notices[0].endswith("Trying again in 1 s (1 of 1).")
    assert (failed.error["data"]["kind"], len(model.requests)) == (kind, 4)


async def test_a_stop_ends_the_wait_for_a_retry(connect, model):
    model.always(HttpError(503))
    async with connect(retries=1000) as editor:
        reply = editor.prompt("Go")
        await editor.until(lambda: reply.notices)
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"


async def test_a_server_that_is_down_is_named(connect, model):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        async with connect(base_url=url, retries=0) as editor:
            error = (await editor.prompt("Go")).error
            assert error["data"]["kind"] == "network"
            assert "refused" in error["message"]
        async with connect(base_url=url, api="openai", session=False) as editor:
            with pytest.raises(RpcError, match=r"refused.*base_url"):
                await editor.new_session()


@APIS
@pytest.mark.parametrize("empty", [Reply(), Reply(Thought("Hm.")), Reply(finish="MAX_TOKENS")])
async def test_empty_completions_do_not_loop(connect, model, api, empty):
    model.script(empty, empty, empty, "Back.")
    async with connect(api=api) as editor:
        reply = await editor.prompt("Go")
        assert (reply.error["data"]["kind"], len(model.requests)) == ("empty_turn", 3)
        assert (await editor.prompt("Next")).text == "Back."


@APIS
async def test_empty_completions_do_not_loop_without_tools(connect, model, api):
    model.summary = Reply()
    model.always(Reply())
    async with connect(api=api, session={"_meta": {"agyproxy": {"allowedTools": []}}}) as editor:
        assert (await editor.prompt("Go")).error["data"]["kind"] == "empty_turn"


@APIS
async def test_the_output_limit_is_a_stop_reason(connect, model, api):
    model.script(Reply("A long", finish="MAX_TOKENS"))
    async with connect(api=api, flags={"only": []}) as editor:
        reply = await editor.prompt("Go")
    assert (reply.stop_reason, reply.text, len(model.requests)) == ("max_tokens", "A long", 1)


@APIS
async def test_endless_invalid_calls_end_in_an_error(connect, model, api):
    model.summary = HttpError(400)
    model.always(Call("no_such_tool"), when=lambda request: request.prompts[-1] == "Go")
    model.script("Back.")
    async with connect(api=api) as editor:
        assert (await editor.prompt("Go")).error
        assert len(model.requests) < 10
        assert (await editor.prompt("Next")).text == "Back."


async def test_a_prompt_that_is_too_long_does_not_fail_the_later_ones(connect, model):
    too_long = HttpError(400, "The input token count (9) exceeds the maximum.")
    model.always(too_long, when=lambda request: "Huge" in request.prompts)
    model.always("Fine.")
    async with connect() as editor:
        await editor.prompt("First")
        assert (await editor.prompt("Huge")).error["data"]["kind"] == "input_too_long"
        assert (await editor.prompt("Small")).text == "Fine."
    assert model.requests[-1].prompts == ["First", "Small"]


async def test_a_killed_engine_fails_its_turn_and_is_replaced(connect, model):
    model.script("One.", Reply("Half", stall := Stall()), "Back.")
    async with connect() as editor:
        await editor.prompt("First")
        reply = editor.prompt("Second")
        await stall.reached()
        [engine] = [p for p in psutil.Process().children(True) if p.name() == "localharness"]
        engine.kill()
        assert (await reply).error["data"]["kind"] == "engine_lost"
        assert (await editor.prompt("Third")).text == "Back."
    assert model.requests[-1].prompts == ["First", "Second", "Third"]
