"""Who gets in, and what is refused."""

import contextlib
import json
import logging
import os
import sys

import attrs
import pytest
import trio
import trio_websocket

from agyproxy.errors import UserError
from agyproxy.remote import credentials, listener
from agyproxy.remote.dialer import Refused
from agyproxy.remote.handshake import Address, Hello
from agyproxy.remote.server import Server
from agyproxy.remote.streams import LinkClosed
from tests.remote.rig import TOKEN, connected, dialed, hosting, listening, relaying

BEARER = f"Authorization: Bearer {TOKEN}"
INITIALIZE = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}


async def status(address, *headers, path="/acp"):
    lines = [
        f"GET {path} HTTP/1.1",
        "Host: box:1",
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
        *headers,
    ]
    async with await trio.open_tcp_stream(address.host, address.port) as stream:
        await stream.send_all("\r\n".join([*lines, "", ""]).encode())
        return int((await stream.receive_some()).split()[1])


def plain(address):
    headers = [(b"authorization", f"Bearer {TOKEN}".encode())]
    return trio_websocket.open_websocket_url(str(address), extra_headers=headers)


async def until_closed(stream):
    with contextlib.suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass


@pytest.mark.parametrize(
    ("headers", "path", "expected"),
    [
        ([], "/acp", 401),
        ([], f"/acp?token={TOKEN}", 401),
        (["Authorization: Bearer"], "/acp", 401),
        (["Authorization: Bearer é"], "/acp", 401),
        ([BEARER[:-1]], "/acp", 401),
        ([BEARER + "x"], "/acp", 401),
        ([f"Authorization: Basic {TOKEN}"], "/acp", 401),
        ([BEARER, "Origin: https://page.invalid"], "/acp", 403),
        ([BEARER, "Origin: http://box:2"], "/acp", 403),
        ([BEARER, "Origin: null"], "/acp", 403),
        ([BEARER], "/", 404),
        ([BEARER, "Agyproxy-Hello: ["], "/acp", 400),
        ([BEARER, 'Agyproxy-Hello: {"version": 2}'], "/acp", 400),
    ],
)
async def test_no_agent_starts_for_a_refused_caller(headers, path, expected, caplog):
    caplog.set_level(logging.DEBUG)
    async with hosting() as host:
        assert await status(host.address, *headers, path=path) == expected
        assert host.hellos == []
    assert TOKEN not in caplog.text


async def test_an_origin_that_names_the_server_itself_is_not_foreign():
    async with hosting() as host:
        assert await status(host.address, BEARER, "Origin: http://box:1") == 101


@pytest.mark.parametrize(("token", "message"), [("wrong", "refused the"), (None, "needs a")])
async def test_connect_names_a_bad_token(token, message):
    async with hosting() as host:
        with pytest.raises(UserError, match=f"{message} token"):
            async with dialed(host.address, token=token):
                pass


async def test_the_token_and_a_connections_public_id_do_not_open_it():
    async with hosting() as host, connected(host.address) as editor, plain(host.address) as other:
        id = dict(other.handshake_headers)[b"acp-connection-id"].decode()
        for key in (id, "guess"):
            with pytest.raises(Refused) as refusal:
                async with dialed(host.address, Hello(key=key)):
                    pass
            assert refusal.value.status == 410
        async with dialed(host.address, Hello(replaces=id)):
            await host.until_running(3)
        await other.send_message(json.dumps(INITIALIZE))
        assert json.loads(await other.get_message())["result"]["protocolVersion"] == 1
        assert await editor.new_session() == "s2"


async def test_a_connection_that_is_replaced_ends_before_the_next_begins():
    async with hosting(connections=1) as host, dialed(host.address) as first:
        await host.until_running(1)
        async with dialed(host.address, Hello(replaces=first.welcome().key)):
            await host.until_running(1)
            assert len(host.agents) == 2


async def test_connections_are_limited_but_a_full_server_lets_its_own_come_back():
    async with (
        hosting(connections=1) as host,
        relaying(host.address) as relay,
        connected(relay.address) as editor,
    ):
        with pytest.raises(UserError, match="All of its 1 connections are in use"):
            async with dialed(host.address):
                pass
        relay.cut()
        assert await editor.new_session() == "s2"


async def test_a_message_past_the_limit_closes_the_connection():
    async with hosting(message_bytes=1000) as host, plain(host.address) as websocket:
        await websocket.send_message("x" * 1001)
        with pytest.raises(trio_websocket.ConnectionClosed) as closed:
            await websocket.get_message()
        assert closed.value.reason.code == 1009
        await host.until_running(0)


async def test_a_plain_client_that_vanishes_loses_its_agent():
    async with hosting(ping=0.3) as host, relaying(host.address) as relay, trio.open_nursery() as n:
        headers = [(b"authorization", f"Bearer {TOKEN}".encode())]
        url = str(relay.address)
        await trio_websocket.connect_websocket_url(n, url, extra_headers=headers)
        await host.until_running(1)
        relay.fall_silent()
        await host.until_running(0)
        assert len(host.agents) == 1
        relay.cut()


async def test_connect_notices_a_server_that_vanishes():
    async with (
        hosting() as host,
        relaying(host.address) as relay,
        dialed(relay.address, ping=0.3) as socket,
    ):
        await socket.receive()
        relay.fall_silent()
        with pytest.raises(LinkClosed):
            await socket.receive()
        relay.cut()


@pytest.mark.parametrize("sent", [b"", b"GET /acp HTTP/1.1\r\n", b"\x16\x03nonsense\r\n\r\n"])
async def test_a_handshake_that_goes_nowhere_is_dropped(sent):
    async with hosting(handshake=0.5) as host:
        async with await trio.open_tcp_stream("127.0.0.1", host.address.port) as stream:
            await stream.send_all(sent)
            await until_closed(stream)
        assert await status(host.address) == 401


async def test_idle_sockets_do_not_keep_a_client_out(monkeypatch):
    monkeypatch.setattr(listener, "MAX_HANDSHAKES", 1)
    async with (
        hosting(handshake=1000) as host,
        await trio.open_tcp_stream("127.0.0.1", host.address.port) as idle,
        connected(host.address) as editor,
    ):
        await until_closed(idle)
        assert await status(host.address) == 401
        assert await editor.new_session() == "s2"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (b"", "handshake broke off"),
        (b"SSH-2.0-x\r\n\r\n", "handshake broke off"),
        (
            b"HTTP/1.1 500 x\r\ncontent-length: %d\r\n\r\n%s" % (len(TOKEN), TOKEN.encode()),
            r"\(HTTP 500\). \[token\]$",
        ),
    ],
)
async def test_connect_names_a_server_that_is_no_websocket(answer, message):
    async def respond(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    async with listening(respond) as address:
        with pytest.raises(UserError, match=message):
            async with dialed(address):
                pass


@pytest.mark.parametrize(
    ("certificate", "trusted", "message"),
    [("ours", False, "unable to get local issuer"), ("misnamed", True, "IP address mismatch")],
)
async def test_connect_verifies_certificates(certificates, certificate, trusted, message):
    tls = credentials.server_tls(getattr(certificates, certificate), None)
    async with hosting(tls=tls) as host:
        with pytest.raises(UserError, match=f"certificate is refused .{message}"):
            async with dialed(host.address, authorities=certificates.ca if trusted else None):
                pass
        with pytest.raises(UserError, match="write wss://"):
            async with dialed(attrs.evolve(host.address, secure=False)):
                pass
        assert host.hellos == []


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "box.invalid"])
async def test_other_addresses_need_tls_and_a_long_token(host, certificates, monkeypatch):
    monkeypatch.delattr(trio, "open_tcp_listeners")
    tls = credentials.server_tls(certificates.ours, None)
    for server, message in (
        (Server(None, TOKEN), "needs TLS"),
        (Server(None, "short", tls=tls), "at least 16 characters"),
    ):
        with pytest.raises(UserError, match=message):
            async with server.listening(host, 0):
                pass


async def test_a_port_in_use_is_named():
    async with hosting() as host:
        with pytest.raises(UserError, match=f"Can't listen on port {host.address.port}"):
            async with hosting(port=host.address.port):
                pass


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("ws://localhost:1", "ws://localhost:1/acp"),
        ("WS://[::1]/", "ws://[::1]:80/"),
        ("wss://bücher.invalid/a?b=c", "wss://xn--bcher-kva.invalid:443/a"),
    ],
)
def test_urls(url, expected):
    assert str(Address.parse(url)) == expected


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ws://box.invalid/acp", "needs TLS"),
        ("ws://localhost.invalid/acp", "needs TLS"),
        ("wss://me:hunter2@box.invalid", "Keep secrets out"),
        ("https://box.invalid", "not a WebSocket URL"),
        ("wss://box.invalid:99999", "not a WebSocket URL"),
        ("wss://box.invalid/a b", "not a WebSocket URL"),
        ("wss://[", "not a WebSocket URL"),
    ],
)
def test_urls_that_are_refused(url, message):
    with pytest.raises(UserError, match=message) as refusal:
        Address.parse(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.skipif(sys.platform == "win32", reason="file modes")
def test_the_servers_own_token_is_private_and_lasts():
    token, path = credentials.own_token()
    assert len(token) > 40
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert credentials.own_token() == (token, path)
    path.chmod(0o644)
    with pytest.raises(UserError, match="Other users have access"):
        credentials.own_token()


def test_given_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("AGYPROXY_TOKEN", "from-the-shell\n")
    assert credentials.given_token(None) == "from-the-shell"
    assert "AGYPROXY_TOKEN" not in os.environ
    monkeypatch.setenv("AGYPROXY_TOKEN", "")
    assert credentials.given_token(None) is None

    file = tmp_path / "token"
    with pytest.raises(UserError, match="Can't read the token"):
        credentials.given_token(file)
    file.write_bytes(b"\xef\xbb\xbffrom-notepad\r\n")
    assert credentials.given_token(file) == "from-notepad"
    for content in (b"", b"two\r\nlines: x", b"x" * 10_000, b"\xff"):
        file.write_bytes(content)
        with pytest.raises(UserError, match="holds no token"):
            credentials.given_token(file)
