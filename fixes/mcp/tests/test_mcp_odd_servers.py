"""Servers that move, dawdle, forget, hang up, or want a sign-in."""

import pytest

from antigravity_fix_mcp import handshake, upstream
from fixes.mcp.tests.mcp_servers import (
    STREAM_TYPE,
    ForgetfulServer,
    OldServer,
    answering_calls,
    event,
    redirecting,
    serving,
    text_result,
)
from fixes.mcp.tests.test_mcp_gateway import ECHO, address, hang, session, through


async def test_a_server_that_wants_oauth_or_leads_to_https_is_left_to_the_kernel():
    async with serving(OldServer({"HEAD": 401})) as oauth:
        async with serving(redirecting(oauth["url"].replace("http:", "https:"))) as moved:
            for entry in (oauth, moved):
                async with session(entry) as editor:
                    assert address(editor) == entry["url"]
        with_token = oauth | {"headers": [{"name": "Authorization", "value": "Bearer t"}]}
        async with session(with_token) as editor:
            assert address(editor) != oauth["url"]


async def test_a_call_is_not_repeated_after_a_303():
    server = OldServer()
    async with serving(server) as target, through(redirecting(target["url"], 303)) as client:
        await client.post("tools/call")
    assert [(each.method, each.message) for each in server.seen] == [("GET", {})]


async def test_a_slow_answer_to_discover_is_waited_for(monkeypatch):
    async def late(exchange, message):
        await (await server.gets("initialize")).over.wait()
        await server.answer(exchange, id=1, result={"supportedVersions": ["2026-07-28"]})

    monkeypatch.setattr(handshake, "_SECONDS_TO_DISCOVER", 0)
    server = OldServer({"server/discover": late, "initialize": 400})
    async with through(server) as client:
        assert "result" in (await client.post("server/discover")).json()


async def test_a_silent_server_is_initialized_once(monkeypatch):
    monkeypatch.setattr(handshake, "_SECONDS_TO_DISCOVER", 0)
    server = OldServer({"server/discover": hang})
    async with serving(server) as entry, session(entry) as editor:
        assert (await editor.prompt(ECHO)).text == "echo: hi"
    assert len(server.got("initialize")) == 1


@pytest.mark.parametrize(("new_ids", "tries"), [(False, 5), (True, 7)])
async def test_a_stream_that_keeps_ending_gets_few_tries(new_ids, tries, monkeypatch):
    async def cut(exchange, message):
        id = len(server.seen) if new_ids else 1
        await exchange.respond(200, b"id: %d\nretry: 0\ndata:\n\n" % id, [STREAM_TYPE])

    monkeypatch.setattr(upstream, "_SHORTEST_PAUSE", 1e-5)
    monkeypatch.setattr(upstream, "_MAX_HASTY", 7)
    server = OldServer({"tools/call": cut, "GET": cut})
    async with through(server) as client:
        assert "without an answer" in (await client.call("echo"))["message"]
    assert len(server.seen) == 1 + tries


async def test_the_servers_own_stream_stays_open_for_the_kernel():
    async def short(exchange, message):
        said = event(method=f"notifications/{len(server.seen)}")
        await exchange.respond(200, b"retry: 0\n" + said, [STREAM_TYPE])

    server = OldServer({"GET": short})
    async with through(server) as client, client.http.stream("GET", client.url) as response:
        assert b"notifications/1" in await anext(chunks := response.aiter_bytes())
        assert b"notifications/2" in await anext(chunks)


@pytest.mark.parametrize("relay_after", [0, 150])
@pytest.mark.parametrize(
    ("given", "seen"), [({}, '{"é": 1}'), ({"content": []}, '{"é": 1}'), (text_result("a"), "a")]
)
async def test_structured_content_becomes_text_if_there_is_none(given, seen, relay_after):
    server = answering_calls({**given, "structuredContent": {"é": 1}})
    async with through(server, relay_after=relay_after) as client:
        assert await client.call("echo") == {**text_result(seen), "structuredContent": {"é": 1}}


@pytest.mark.parametrize("status", [400, 404])
async def test_a_forgotten_session_is_renewed_and_each_call_runs_once(status):
    server = ForgetfulServer(status)
    async with serving(server) as entry, session(entry) as editor:
        assert [(await editor.prompt(ECHO)).text for _ in range(3)] == ["echo: hi"] * 3
    assert (len(server.runs), len(server.got("notifications/initialized"))) == (3, 3)


async def test_a_refused_request_does_not_cost_a_living_session():
    server = OldServer({"tools/call": 404})
    async with through(server) as client:
        await client.post("initialize")
        response = await client.post("tools/call", headers={"Mcp-Session-Id": "old-session"})
    assert "HTTP 404" in response.json()["error"]["message"]
    assert (len(server.got("initialize")), len(server.got("tools/call"))) == (1, 1)
