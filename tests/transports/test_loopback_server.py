import contextlib

import httpx
import pytest
import trio
import trio_websocket

from agyproxy.bus import open_background
from agyproxy.transports import loopback
from agyproxy.transports.loopback import HttpError, Server, is_loopback


async def echo(exchange):
    await exchange.respond(200, await exchange.read())


@contextlib.asynccontextmanager
async def serving(handle=echo, **options):
    server = Server(handle, **options)
    async with (
        open_background() as nursery,
        httpx.AsyncClient(base_url=server.url, trust_env=False, timeout=None) as client,
    ):
        nursery.start_soon(server.serve)
        yield server, client


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        *[(host, True) for host in ("127.0.0.1", "127.8.0.1", "::1", "localhost", "LocalHost")],
        *[(host, False) for host in ("", "0.0.0.0", "192.0.2.1", "localhost.example", "127.1.x")],
    ],
)
def test_which_hosts_are_this_machine(host, expected):
    assert is_loopback(host) is expected


async def test_host_and_origin_are_checked():
    async with serving(origins=["https://editor.example"]) as (server, client):
        for headers, status in [
            ({}, 200),
            ({"Host": f"localhost:{server.port}"}, 200),
            ({"Origin": "https://editor.example"}, 200),
            ({"Host": f"other.example:{server.port}"}, 421),
            ({"Host": "127.0.0.1:1"}, 421),
            ({"Origin": "https://other.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Origin": ""}, 403),
        ]:
            assert (await client.post("/", headers=headers)).status_code == status, headers


async def test_bodies_are_bounded_with_or_without_a_length():
    async def pieces(count):
        for _ in range(count):
            yield b"x" * 10

    async with serving(max_body=100) as (_, client):
        assert (await client.post("/", content=pieces(10))).content == b"x" * 100
        for content in (b"x" * 101, pieces(11)):
            response = await client.post("/", content=content)
            assert response.status_code == 413
            assert "100 bytes" in response.text


async def test_a_body_that_never_comes_is_given_up(monkeypatch):
    monkeypatch.setattr(loopback, "_SECONDS_TO_SEND_A_BODY", 0.01)
    async with (
        serving() as (server, _),
        await trio.open_tcp_stream("127.0.0.1", server.port) as stream,
    ):
        head = f"POST / HTTP/1.1\r\nHost: localhost:{server.port}\r\nContent-Length: 9\r\n\r\n"
        await stream.send_all(head.encode())
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 408")


async def test_a_stream_arrives_as_written_and_ends_when_the_client_leaves():
    left = trio.Event()

    async def stream(exchange):
        async with exchange.while_connected():
            await exchange.start(200)
            await exchange.write(b"first")
            await trio.sleep_forever()
        left.set()

    async with serving(stream) as (_, client):
        async with (
            client.stream("GET", "/") as response,
            contextlib.aclosing(response.aiter_bytes()) as pieces,
        ):
            assert await anext(pieces) == b"first"
        await left.wait()


async def test_a_bearer_token_and_an_asgi_application():
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 201, "headers": []})
        await send({"type": "http.response.body", "body": (await receive())["body"]})

    async def handle(exchange):
        if not exchange.has_bearer("secret"):
            raise HttpError(401, "Who is it?")
        await exchange.hand_to(app)

    async with serving(handle) as (_, client):
        response = await client.post("/", content="hi", headers={"Authorization": "bearer secret"})
        assert (response.status_code, response.text) == (201, "hi")
        for wrong in (b"secret", b"Bearer secre", b"Basic secret", b"Bearer \xe9"):
            assert (await client.post("/", headers={b"Authorization": wrong})).status_code == 401


async def test_a_fault_fails_only_its_request():
    async def handle(exchange):
        await exchange.respond(200, {"/": b"fine"}[exchange.path])

    async with serving(handle) as (_, client):
        assert (await client.get("/missing")).status_code == 500
        assert (await client.get("/")).text == "fine"


async def test_a_websocket_is_checked_too():
    async def greet(exchange):
        await exchange.receive()
        await exchange.send({"type": "websocket.accept"})
        await exchange.send({"type": "websocket.send", "text": "hello"})
        await exchange.receive()

    async with serving(greet) as (server, _), open_background() as nursery:
        url = f"ws://127.0.0.1:{server.port}/"
        connection = await trio_websocket.connect_websocket_url(nursery, url)
        assert await connection.get_message() == "hello"
        await connection.aclose()
        with pytest.raises(trio_websocket.ConnectionRejected) as refusal:
            async with trio_websocket.open_websocket_url(url, extra_headers=[("Origin", "null")]):
                pass
        assert refusal.value.status_code == 403


async def test_the_socket_of_a_client_that_has_left_is_closed():
    async with (
        serving() as (server, _),
        await trio.open_tcp_stream("127.0.0.1", server.port) as stream,
    ):
        await stream.send_all(b"GET / HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n\r\n" % server.port)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
        await stream.send_eof()
        with trio.fail_after(20):
            async for _ in stream:
                pass
