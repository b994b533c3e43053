"""`agyproxy` itself: the stdio agent, and the way to every other command."""

import gc
import importlib
import importlib.metadata
import io
import logging
import os
import pkgutil
import sys
from pathlib import Path
from typing import NoReturn

import click

from agyproxy._version import __version__
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.proxy import Proxy
from agyproxy.antigravity.other_adapters import translate_arguments, translate_environment
from agyproxy.bus import open_background
from agyproxy.cli._running import run
from agyproxy.cli._settings import TakesAgent, agent_arguments, current_settings, settings_flags
from agyproxy.errors import UserError, unknown
from agyproxy.settings import Settings
from agyproxy.transports.log import log_to_stderr
from agyproxy.transports.stdio import Stdio

log = logging.getLogger("agyproxy")

ENTRY_POINT_GROUP = "agyproxy.commands"
NO_FIXES = "No fixes are installed. `agyproxy fixes add` installs them all."
_BY_HAND = """\
agyproxy is an ACP agent: an editor starts it, and speaks JSON-RPC on its stdin and stdout.

  agyproxy demo     see what it fixes, with no account
  agyproxy setup    register it with your editor
  agyproxy --help   all commands

Waiting for an editor's messages. Ctrl-C ends it."""


class _Root(TakesAgent, click.Group):
    """Imports a command only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules([str(Path(__file__).parent)])
        built_in = {module.name for module in modules if not module.name.startswith("_")}
        return sorted(built_in | importlib.metadata.entry_points(group=ENTRY_POINT_GROUP).names)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            error = unknown("command", name, self.list_commands(ctx))
            raise UserError(f"{error} To name an agent, put `--` before it.")
        command: click.Command | None = None
        if Path(__file__).with_name(f"{name}.py").exists():
            command = importlib.import_module(f"agyproxy.cli.{name}").command
        else:
            try:
                command = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)[name].load()
            except Exception as error:
                log.error("The command %r can't be loaded: %r", name, error)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command, [*rest, *agent_arguments(ctx)]


@click.group(
    "agyproxy",
    cls=_Root,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@settings_flags
@click.version_option(__version__, "-V", "--version", message="%(prog)s %(version)s")
@click.pass_context
def root(ctx: click.Context) -> None:
    """An ACP agent that runs Google's Antigravity server, or COMMAND, behind a chain of fixes."""
    if ctx.invoked_subcommand:
        return
    gc.disable()  # The fixes are imported now.
    settings = current_settings()
    stdio = Stdio()
    proxy = settings.proxy(*_first_start(settings), stderr=log_to_stderr().write)
    if stdio.from_terminal:
        click.echo(_BY_HAND, err=True)
    if not any(plugin.installed for plugin in settings.plugins.values()):
        log.warning(NO_FIXES)
    gc.freeze()
    gc.enable()
    run(serve_stdio, proxy, stdio)


def _first_start(settings: Settings) -> list[Middleware]:
    if not (kind := settings.missing_program()):
        return []
    from agyproxy.antigravity.first_start import FirstStart

    has_login = "login" in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP).names
    return [FirstStart(kind, "login" if has_login else "setup")]


async def serve_stdio(proxy: Proxy, stdio: Stdio) -> None:
    async def notice_hang_up() -> None:
        await stdio.hung_up()
        proxy.hang_up()

    async with open_background() as nursery:
        nursery.start_soon(notice_hang_up)
        await proxy.serve(stdio.stream, patient=stdio.from_file)


def main() -> NoReturn:
    # What is imported stays for good, so the collector need never look at it.
    gc.freeze()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Into a pipe, Windows would write its old code page, which lacks most characters.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        os.environ.update(translate_environment(os.environ))
        log_to_stderr()
        root.main(translate_arguments(sys.argv[1:]), prog_name="agyproxy")
    except UserError as error:
        logging.shutdown()
        click.echo(f"agyproxy: {error}", err=True)
        sys.exit(2)
