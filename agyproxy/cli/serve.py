"""`agyproxy serve`: the agent, for editors on other machines."""

import signal
from pathlib import Path

import click
import trio

from agyproxy.acp.proxy import Proxy
from agyproxy.acp.view import Preferences
from agyproxy.cli._running import run
from agyproxy.cli._settings import agent_command
from agyproxy.errors import UserError
from agyproxy.remote import credentials
from agyproxy.remote.fix_placement import describe
from agyproxy.remote.handshake import Hello
from agyproxy.remote.server import Limits, Server
from agyproxy.settings import Settings
from agyproxy.transports.log import log_to_stderr

_FILE = click.Path(dir_okay=False, path_type=Path)
_DEFAULTS = Limits()
_WEEK = 7 * 24 * 3600


@agent_command
@click.option("--host", default="127.0.0.1", show_default=True, help="All but loopback need TLS.")
@click.option(
    "--port", default=8617, show_default=True, type=click.IntRange(0, 65535), help="0: a free one."
)
@click.option("--cert", type=_FILE, help="Use TLS, with this PEM certificate chain.")
@click.option("--key", type=_FILE, help="The certificate's key, if it has its own file.")
@click.option("--token-file", type=_FILE, help="Read the token here, not from AGYPROXY_TOKEN.")
@click.option(
    "--grace",
    default=int(_DEFAULTS.grace),
    show_default=True,
    type=click.IntRange(1, _WEEK),
    metavar="SECONDS",
    help="How long an agent waits for a dropped link to come back.",
)
@click.option(
    "--buffer",
    default=_DEFAULTS.buffer_bytes // 2**20,
    show_default=True,
    type=click.IntRange(2),
    metavar="MIB",
    help="How much it may write meanwhile.",
)
@click.option(
    "--max-connections",
    default=_DEFAULTS.connections,
    show_default=True,
    type=click.IntRange(1),
    metavar="N",
    help="Each has its own agent.",
)
def command(
    settings: Settings,
    host: str,
    port: int,
    cert: Path | None,
    key: Path | None,
    token_file: Path | None,
    grace: int,
    buffer: int,
    max_connections: int,
) -> None:
    """Offer the agent over WebSocket, at /acp.

    Whoever has the token can run commands as you. It comes from AGYPROXY_TOKEN, or else is made
    and kept in a private file.
    """

    def make_proxy(hello: Hello) -> Proxy:
        general = settings.general
        preferences = Preferences(hello.model or general.model, hello.effort or general.effort)
        return settings.proxy(preferences=preferences, stderr=log_to_stderr().write)

    if key and not cert:
        raise UserError("--key needs --cert.")
    tls = credentials.server_tls(cert, key) if cert else None
    token = credentials.given_token(token_file)
    if token is None:
        token, token_file = credentials.own_token()
    limits = Limits(max_connections, grace, buffer * 2**20)
    server = Server(make_proxy, token, fixes=describe(settings), tls=tls, limits=limits)
    run(_serve, server, host, port, token_file)


async def _serve(server: Server, host: str, port: int, token_file: Path | None) -> None:
    with trio.open_signal_receiver(signal.SIGINT) as interrupts:
        async with server.listening(host, port) as address:
            click.echo(f"Listening on {address}")
            click.echo(f"The token is in {token_file or 'AGYPROXY_TOKEN'}")
            await anext(interrupts)
