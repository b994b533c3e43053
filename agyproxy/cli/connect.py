"""`agyproxy connect`: a stdio agent whose work is done on another machine."""

import contextlib
import json
from pathlib import Path

import click
import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.bus import Lines, RpcError
from agyproxy.cli._root import serve_stdio
from agyproxy.cli._running import run
from agyproxy.cli._settings import current_settings, settings_flags
from agyproxy.errors import UserError
from agyproxy.remote.client import remote_proxy
from agyproxy.remote.credentials import given_token
from agyproxy.remote.dialer import Dialer
from agyproxy.remote.handshake import Address
from agyproxy.settings import Settings
from agyproxy.transports.log import log_to_stderr
from agyproxy.transports.stdio import Stdio

_SECONDS_TO_AWAIT_A_REQUEST = 5


def _anchored(ctx: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    """The editor starts us in the workspace, whose files must not decide whom we trust."""
    source = ctx.get_parameter_source(parameter.name or "")
    if path and not path.is_absolute() and source is click.core.ParameterSource.ENVIRONMENT:
        raise UserError(f"A path in an AGYPROXY_ variable must be absolute, and {path} is not.")
    return path


@click.command()
@click.argument("url")
@click.option(
    "--token-file",
    type=click.Path(path_type=Path),
    envvar="AGYPROXY_TOKEN_FILE",
    show_envvar=True,
    callback=_anchored,
    help="Read the token here, not from AGYPROXY_TOKEN.",
)
@click.option(
    "--ca-file",
    type=click.Path(path_type=Path),
    envvar="AGYPROXY_CA_FILE",
    show_envvar=True,
    callback=_anchored,
    help="Trust these PEM certificates, not the system's.",
)
@settings_flags
def command(url: str, token_file: Path | None, ca_file: Path | None) -> None:
    """Be an editor's agent, by way of the ACP server at URL.

    The server is `agyproxy serve`, or any other that speaks ACP over WebSocket. Its token comes
    from AGYPROXY_TOKEN.
    """
    settings = current_settings()
    address, token = Address.parse(url), given_token(token_file)
    if token and token in address.resource.partition("?")[2]:
        raise UserError("Keep the token out of the URL. It is sent in a header.")
    run(_connect, settings, Dialer(address, token, ca_file), Stdio())


async def _connect(settings: Settings, dialer: Dialer, stdio: Stdio) -> None:
    async with contextlib.AsyncExitStack() as stack:
        try:
            opening = remote_proxy(settings, dialer, log_to_stderr().write)
            proxy = await stack.enter_async_context(opening)
        except UserError as error:
            if not stdio.from_terminal:
                await _refuse_first_request(stdio.stream, error)
            raise
        if stdio.from_terminal:
            click.echo("Connected. Waiting for an editor's messages. Ctrl-C ends it.", err=True)
        await serve_stdio(proxy, stdio)


async def _refuse_first_request(editor: trio.abc.Stream, error: UserError) -> None:
    """Editors show an error in an answer, where they would hide our stderr in a log."""
    refusal = RpcError(str(error), data={"kind": ErrorKind.AGENT_NOT_STARTED})
    lines = Lines()
    unusable = (ValueError, TypeError, KeyError, RecursionError, trio.BrokenResourceError)
    with trio.move_on_after(_SECONDS_TO_AWAIT_A_REQUEST), contextlib.suppress(*unusable):
        async for data in editor:
            for line in lines.feed(bytes(data)):
                await editor.send_all(refusal.to_frame(json.loads(line)["id"]).line + b"\n")
                return
