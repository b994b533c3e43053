"""The reverse proxy, between the simulated kernel or a bare HTTP client and real servers."""

import contextlib
import json
import re

import httpx
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from agyproxy.settings import Settings
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, Kernel, simulate, spawned
from antigravity_fix_mcp import WAIT_TOOL, Mcp, handshake, messages, relay
from fixes.mcp.tests.mcp_servers import (
    STREAM_TYPE,
    OfficialServer,
    OldServer,
    event,
    serving,
    text_result,
)

profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
ECHO = 'mcp demo echo {"word": "hi"}'
SLOW = 'mcp demo slow {"word": "hi"}'
NEWEST = {"Mcp-Protocol-Version": "2026-07-28"}


@contextlib.asynccontextmanager
async def session(entry, profile="1.5", fixed=True, **options):
    fixes = [Mcp.configured(**options)] if fixed else []
    kernel = Kernel(profile, connect_mcp=True)
    async with simulate(*fixes, agent=kernel, start=False) as editor:
        await editor.initialize()
        await editor.new_session(mcpServers=[entry])
        yield editor


def address(editor, method="session/new"):
    return editor.agent.requests(method)[-1]["mcpServers"][0]["url"]


class Client:
    """Stands in for the kernel, where a test needs to choose each request."""

    def __init__(self, editor, http):
        self.editor, self.http, self.url = editor, http, address(editor)

    async def post(self, method, params=None, headers=None, id=1):
        body = {"jsonrpc": "2.0", "method": method, "params": params or {}}
        body |= {} if method.startswith("notifications/") else {"id": id}
        return await self.http.post(self.url, json=body, headers=headers)

    async def call(self, tool, id=1, **arguments):
        response = await self.post("tools/call", {"name": tool, "arguments": arguments}, id=id)
        answer = json.loads(response.text.split("data: ")[-1])
        assert answer["id"] == id
        return answer.get("result") or answer["error"]

    async def insist(self, tool, id, **arguments):
        while "still running" in str(result := await self.call(tool, id, **arguments)):
            pass
        return result


@contextlib.asynccontextmanager
async def through(server, path="/mcp", headers=(), **options):
    async with (
        serving(server, path=path) as entry,
        session(entry | {"headers": list(headers)}, **options) as editor,
        httpx.AsyncClient(trust_env=False, timeout=None, verify=False) as http,
    ):
        yield Client(editor, http)


def call_id(notice):
    return re.search(r"call_id\W+(\w+)", str(notice))[1]


def wait_for(notice):
    return f"mcp demo {WAIT_TOOL} " + json.dumps({"call_id": call_id(notice)})


@profiles
async def test_problem_an_old_server_ends_the_turn(profile):
    async with serving(OldServer()) as entry, session(entry, profile, fixed=False) as editor:
        assert "failed to initialize" in (await editor.prompt(ECHO)).text


@profiles
async def test_an_old_server_works_at_one_address_through_a_restart(profile):
    async with serving(OldServer()) as entry, session(entry, profile) as editor:
        assert (await editor.prompt(ECHO)).text == "echo: hi"
        await editor.kill_agent()
        assert (await editor.prompt(ECHO)).text == "echo: hi"
        assert address(editor, "session/resume") == address(editor) != entry["url"]


@profiles
@pytest.mark.parametrize("fixed", [False, True])
async def test_a_refused_notification(profile, fixed):
    server = OldServer({"server/discover": 400, "notifications/initialized": 400})
    async with serving(server) as entry, session(entry, profile, fixed) as editor:
        reply = await editor.prompt(ECHO)
    assert ("echo: hi" if fixed else "failed to initialize") in reply.text


@profiles
async def test_left_alone_a_current_server_is_not_downgraded(profile):
    server = OfficialServer()
    async with server.serving() as entry, session(entry, profile) as editor:
        reply = await editor.prompt(ECHO)
    assert (reply.text, reply.notices) == ("echo: hi", [])
    assert set(server.versions) == {"2026-07-28"}


async def hang(exchange, message):
    await trio.sleep_forever()


async def web_page(exchange, message):
    await exchange.respond(200, b"<html>", [(b"content-type", b"text/html")])


@pytest.mark.parametrize("refusal", [202, 400, 404, 500, hang, web_page])
async def test_any_refusal_of_discover_becomes_method_not_found(refusal, monkeypatch):
    monkeypatch.setattr(handshake, "_SECONDS_TO_DISCOVER", 0.05)
    async with through(OldServer({"server/discover": refusal})) as client:
        answer = (await client.post("server/discover", id="d")).json()
    assert (answer["id"], answer["error"]["code"]) == ("d", -32601)


async def test_the_version_goes_down_only_as_far_as_needed_and_the_agreed_one_is_used():
    async def picky(exchange, message):
        known = message["params"]["protocolVersion"] <= "2025-06-18"
        await (server.usual(exchange, message) if known else exchange.respond(400))

    server = OldServer({"initialize": picky})
    async with through(server) as client:
        response = await client.post("initialize", {"protocolVersion": "2026-07-28"}, NEWEST)
        await client.post("tools/list", headers=NEWEST)
    assert response.json()["result"]["protocolVersion"] == "2025-06-18"
    assert response.headers["mcp-session-id"] == "old-session"
    versions = [each.header("mcp-protocol-version") for each in server.seen]
    assert versions == ["2026-07-28", "2025-11-25", "2025-06-18", "2025-06-18"]


@pytest.mark.parametrize(
    ("method", "status", "seen"),
    [
        ("notifications/cancelled", 400, 202),
        ("notifications/cancelled", 500, 202),
        ("notifications/cancelled", 401, 401),
        ("notifications/cancelled", 404, 404),
        ("server/discover", 401, 401),
        ("initialize", 403, 403),
        ("tools/call", 404, 404),
    ],
)
async def test_a_lost_session_or_sign_in_is_never_hidden(method, status, seen):
    server = OldServer({method: status})
    async with through(server) as client:
        response = await client.post(method, headers={"Mcp-Session-Id": "s"})
    assert (response.status_code, len(server.seen)) == (seen, 1)


async def test_secrets_reach_the_server_and_not_the_kernel(monkeypatch):
    server, bystander = OldServer(), OldServer()
    headers = [{"name": "Authorization", "value": "Bearer s3cret"}]
    async with serving(bystander) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy["url"])
        async with through(server, "/mcp/agents?agent=s3cret", headers) as client:
            await client.call("echo")
    assert "s3cret" not in str(client.editor.agent.received)
    (exchange,) = server.seen
    assert (exchange.path, exchange.scope["query_string"]) == ("/mcp/agents", b"agent=s3cret")
    assert exchange.header("authorization") == "Bearer s3cret"
    assert exchange.header("accept") == "application/json, text/event-stream"
    assert not bystander.seen


async def test_only_the_named_server_can_be_reached():
    server = OldServer()
    async with through(server) as client:
        origin, _, token = client.url.rpartition("/")
        assert origin.startswith("http://127.0.0.1:")
        assert len(token) >= 32
        for path in ("mcp", token[:-1], f"{token}/admin", ".well-known/oauth-protected-resource"):
            assert (await client.http.post(f"{origin}/{path}")).status_code == 404
        assert (await client.post("ping", headers={"Origin": "null"})).status_code == 403
        assert (await client.post("ping", headers={"Host": "a.example"})).status_code == 421
        assert (await client.http.put(client.url)).status_code == 405
        async with await trio.open_tcp_stream("127.0.0.1", httpx.URL(origin).port) as stream:
            head = f"POST /{token} HTTP/1.1\r\nHost: {origin[7:]}\r\nContent-Length: 99999999\r\n"
            await stream.send_all(f"{head}\r\n".encode())
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")
    assert not server.seen


async def test_an_address_ends_with_its_session_or_its_entry():
    async with serving(OldServer()) as other, through(OldServer()) as client:
        await client.editor.resume(mcpServers=[other])
        assert (await client.post("tools/list")).status_code == 404
        client.url = address(client.editor, "session/resume")
        assert (await client.post("tools/list")).status_code == 200
        await client.editor.close_session()
        assert (await client.post("tools/list")).status_code == 404


async def test_a_redirect_is_followed_only_on_loopback():
    async def redirect(exchange, message):
        if exchange.path == "/mcp/":
            return await server.usual(exchange, message)
        target = message["params"]["arguments"]["word"]
        return await exchange.respond(307, headers=[(b"location", target.encode())])

    server, bystander = OldServer({"tools/call": redirect}), OldServer()
    async with serving(bystander) as other, through(server) as client:
        assert await client.call("echo", word="/mcp/") == text_result("echo: /mcp/")
        secure = other["url"].replace("http:", "https:")
        assert "redirects elsewhere" in (await client.call("echo", word=secure))["message"]
        assert not bystander.seen
        assert await client.call("echo", word=other["url"]) == text_result(f"echo: {other['url']}")


async def test_a_server_that_went_away_fails_only_the_call():
    async with contextlib.AsyncExitStack() as stack:
        nursery = await stack.enter_async_context(trio.open_nursery())
        stop, stopped = trio.Event(), trio.Event()

        async def serve(task_status):
            async with serving(OldServer()) as entry:
                task_status.started(entry)
                await stop.wait()
            stopped.set()

        editor = await stack.enter_async_context(session(await nursery.start(serve)))
        await editor.prompt(ECHO)
        stop.set()
        await stopped.wait()
        reply = await editor.prompt(ECHO)
    assert "The MCP server can't be reached at 127.0.0.1:" in reply.text
    assert reply.tool_calls[0]["status"] == "failed"


@pytest.mark.parametrize("method", ["GET", "tools/call", "resources/read"])
async def test_events_are_streamed_and_leaving_reaches_the_server(method):
    async def stream(exchange, message):
        await exchange.start(200, [STREAM_TYPE])
        await exchange.write(event(id=9, method="elicitation/create"))
        await trio.sleep_forever()

    server = OldServer({method: stream})
    body = None if method == "GET" else {"id": 1, "method": method}
    async with through(server) as client:
        async with client.http.stream("POST" if body else "GET", client.url, json=body) as response:
            async for line in response.aiter_lines():
                if "elicitation/create" in line:
                    break
        await server.seen[0].over.wait()
        assert (await client.http.post(client.url, json={"id": 9, "result": {}})).status_code == 202
    assert server.seen[1].message == {"id": 9, "result": {}}


async def test_a_stream_that_the_server_cuts_is_resumed():
    async def cut(exchange, message):
        await exchange.respond(200, b"id: 7\nretry: 1\ndata:\n\n", [STREAM_TYPE])

    async def rest(exchange, message):
        result = text_result(f"after {exchange.header('last-event-id')}")
        await exchange.respond(200, event(id=1, result=result), [STREAM_TYPE])

    server = OldServer({"tools/call": cut, "GET": rest})
    async with through(server) as client:
        assert await client.call("echo") == text_result("after 7")
    assert len(server.got("tools/call")) == 1


@given(
    st.lists(st.text("a :\n\u2028é"), max_size=4),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.integers(1, 9),
)
def test_events_read_the_same_however_they_are_cut(texts, newline, size):
    sent = [json.dumps([text], ensure_ascii=False, indent=1).encode() for text in texts]
    stream = b": comment\n".join(map(messages.as_event, sent)).replace(b"\n", newline.encode())
    reader, starts = messages.EventReader(), range(0, len(stream), size)
    assert [data for at in starts for data in reader.feed(stream[at : at + size])] == sent


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(messages, "MAX_MESSAGE_BYTES", 100)
    with pytest.raises(messages.ServerError):
        list(messages.EventReader().feed(b"data: 123456789\n" * 20))


async def slow_for(seconds, editor, server, clock):
    clock.rate = 1
    reply = editor.prompt(SLOW)
    await server.gets("tools/call")
    clock.jump(seconds)
    return await reply


@profiles
async def test_problem_a_long_call_is_cut_off(profile, mock_clock):
    server = OldServer({"server/discover": 400})
    async with serving(server) as entry, session(entry, profile, fixed=False) as editor:
        assert "deadline exceeded" in (await slow_for(180, editor, server, mock_clock)).text


@profiles
async def test_a_long_call_runs_once_and_is_collected_after_a_restart(profile, mock_clock):
    server = OldServer()
    async with serving(server) as entry, session(entry, profile) as editor:
        first = await slow_for(150, editor, server, mock_clock)
        assert "still running" in first.text
        assert first.tool_calls[0]["status"] == "in_progress"
        assert "slow of demo is taking long" in first.notices[0]
        await editor.kill_agent()
        server.release.set()
        assert (await editor.prompt(wait_for(first.text))).text == "slow: hi"
        assert call_id(first.text) in editor.agent.prompts[-1].blocks[-1]["text"]
        assert editor.seen().tool_calls[0]["status"] == "completed"
    assert len(server.got("tools/call")) == 1


async def test_the_wait_tool_is_listed_unless_the_relay_is_off():
    for relay_after, more in [(150, [WAIT_TOOL]), (0, [])]:
        async with through(OldServer(), relay_after=relay_after) as client:
            tools = (await client.post("tools/list")).json()["result"]["tools"]
        assert [tool["name"] for tool in tools] == ["echo", "slow", *more]


async def test_waiting_and_repeating_never_run_the_tool_again():
    server = OldServer()
    async with through(server, relay_after=0.1) as client:
        notice = await client.call("slow", word="a", size=1)
        assert not notice["isError"]
        assert await client.call("slow", 2, size=1, word="a") == notice
        assert await client.call(WAIT_TOOL, 3, call_id=call_id(notice)) == notice
        server.release.set()
        repeated = await client.insist("slow", 4, word="a", size=1)
        assert [block["text"][:19] for block in repeated["content"]] == [
            "slow: a",
            "\n(This is the resul",
        ]
        assert await client.call(WAIT_TOOL, 5, call_id=call_id(notice)) == text_result("slow: a")
        assert len(server.got("tools/call")) == 1
        # Once the result has been seen, the same call is a new one.
        await client.insist("slow", 6, word="a", size=1)
        assert len(server.got("tools/call")) == 2
        assert (await client.call(WAIT_TOOL, call_id="unknown"))["isError"]


async def test_a_long_call_that_fails_is_shown_as_failed(mock_clock):
    async def fail_late(exchange, message):
        await server.release.wait()
        await exchange.respond(500)

    server = OldServer({"tools/call": fail_late})
    async with serving(server) as entry, session(entry) as editor:
        notice = (await slow_for(150, editor, server, mock_clock)).text
        server.release.set()
        assert "HTTP 500" in (await editor.prompt(wait_for(notice))).text
        assert [call["status"] for call in editor.seen().tool_calls] == ["failed", "failed"]


async def test_a_cancel_stops_a_call_in_the_background():
    server = OldServer()
    async with through(server, relay_after=0.05) as client:
        await client.call("slow", id=41)
        running = await server.gets("tools/call")
        reply = client.editor.prompt("sleep")
        client.editor.cancel()
        await reply
        told = await server.gets("notifications/cancelled")
        assert told.message["params"] == {"requestId": 41}
        await running.over.wait()


async def test_a_request_of_the_server_waits_for_the_wait_tool():
    async def ask_late(exchange, message):
        await exchange.start(200, [STREAM_TYPE])
        await server.release.wait()
        await exchange.write(event(method="notifications/progress"))
        await exchange.write(event(id=9, method="elicitation/create"))
        await exchange.end(event(id=1, result=text_result("done")))

    server = OldServer({"tools/call": ask_late})
    async with through(server, relay_after=0.2) as client:
        arguments = {"call_id": call_id(await client.call("slow"))}
        server.release.set()
        await (await server.gets("tools/call")).over.wait()
        response = await client.post(
            "tools/call", {"name": WAIT_TOOL, "arguments": arguments}, id=2
        )
    events = [json.loads(data) for data in messages.EventReader().feed(response.content)]
    assert [(each["id"], each.get("method")) for each in events] == [
        (9, "elicitation/create"),
        (2, None),
    ]


async def test_input_for_a_collected_call_goes_to_its_tool():
    async def need_input(exchange, message):
        await server.release.wait()
        state = message["params"].get("requestState")
        asking = {"resultType": "input_required", "requestState": "step 2"}
        result = text_result(f"{message['params']['name']}: {state}") if state else asking
        await server.answer(exchange, id=message["id"], result=result)

    server = OldServer({"tools/call": need_input})
    async with through(server, relay_after=0.05) as client:
        arguments = {"call_id": call_id(await client.call("slow"))}
        server.release.set()
        state = (await client.insist(WAIT_TOOL, 2, **arguments))["requestState"]
        params = {"name": WAIT_TOOL, "arguments": arguments, "requestState": state}
        answer = (await client.post("tools/call", params, id=3)).json()
        if "still running" in str(answer):
            answer["result"] = await client.insist(WAIT_TOOL, 4, call_id=call_id(answer))
    assert (answer["id"], answer["result"]) == (3, text_result("slow: step 2"))


async def test_calls_in_the_background_are_bounded(monkeypatch):
    monkeypatch.setattr(relay, "MAX_CALLS", 2)
    async with through(OldServer(), relay_after=0.02) as client:
        results = [await client.call("slow", word=word) for word in "abc"]
    assert [result["isError"] for result in results] == [False, False, True]


def test_a_threshold_beyond_the_kernels_limit_is_refused():
    with pytest.raises(ValueError, match="relay_after"):
        Mcp.configured(relay_after=180)


@profiles
async def test_the_relay_works_among_all_installed_fixes(profile, mock_clock):
    server, kernel = OldServer(), Kernel(profile, connect_mcp=True)
    async with (
        serving(server) as entry,
        simulate(*Settings.gather().middleware(), agent=kernel) as editor,
    ):
        await editor.new_session(mcpServers=[entry])
        first = await slow_for(150, editor, server, mock_clock)
        assert first.tool_calls[0]["status"] != "completed"
        server.release.set()
        assert (await editor.prompt(wait_for(first.text))).text == "slow: hi"
        assert [call["status"] for call in editor.seen().tool_calls] == ["completed"] * 2


async def test_a_call_in_the_background_does_not_disturb_the_exit():
    server = OldServer()
    proxy = (*AGYPROXY, "--only", "mcp", "--set", "mcp.relay_after=0.1", "--")
    async with serving(server) as entry:
        async with spawned(*proxy, *SIMULATED_KERNEL, "--connect-mcp", "--no-glog") as editor:
            await editor.new_session(mcpServers=[entry])
            assert "still running" in (await editor.prompt(SLOW)).text
        await (await server.gets("tools/call")).over.wait()
    assert editor.process.returncode == 0
    assert [line for line in editor.log if "RAW WS MSG" not in line] == []
