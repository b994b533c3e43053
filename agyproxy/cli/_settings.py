"""The flags that every command with an agent shares."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from agyproxy.bus.options import Text
from agyproxy.settings import Settings

_Function = TypeVar("_Function", bound=Callable[..., Any])

_COMMAND, _FLAGS = "agyproxy.command", "agyproxy.flags"
_FILE = click.Path(path_type=Path)


class TakesAgent(click.Command):
    """What follows `--` is the agent's command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta[_COMMAND] = args[:split], args[split + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*click.Command.collect_usage_pieces(self, ctx), "[-- COMMAND...]"]


def agent_arguments(ctx: click.Context) -> list[str]:
    """Take back what `TakesAgent` set aside, with its `--`."""
    return ["--", *ctx.meta.pop(_COMMAND)] if _COMMAND in ctx.meta else []


def _remember(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
    """Flags count the same before a command's name and after it."""
    flags = ctx.meta.setdefault(_FLAGS, {})
    if isinstance(value, tuple) and value:
        flags[parameter.name] = (*flags.get(parameter.name, ()), *value)
    elif value not in (None, ()):
        flags[parameter.name] = value


def settings_flags(function: _Function) -> _Function:
    flag = functools.partial(click.option, expose_value=False, callback=_remember)
    many = functools.partial(flag, multiple=True)
    flags = [
        many("--only", metavar="A,B", help="Use only these fixes; '' for none."),
        many("--without", metavar="A,B", help="Leave these fixes out."),
        many("--load", type=_FILE, metavar="FILE.py", help="Add the middleware in a file."),
        many("--set", "assignments", metavar="FIX.KEY=VALUE", help="Set an option."),
        flag("--config", type=_FILE, metavar="FILE", help="Read this file, not config.toml."),
        flag("--record", type=_FILE, metavar="FILE", help="Append all messages to a recording."),
        flag(
            "--channel",
            metavar="auto|kernel|cli|stream-json|engine",
            help="How to reach Antigravity.",
        ),
        flag("-b", "--binary-path", type=_FILE, help="Google's program, if it isn't found."),
        flag("-m", "--model", metavar="ID", help="The model of new sessions."),
        flag("-e", "--effort", metavar="LEVEL", help="The thinking level of new sessions."),
        flag("--mode", metavar="ID", help="The mode of new sessions, such as plan."),
    ]
    for each in reversed(flags):
        function = each(function)
    return function


def flag_given(name: str) -> Any:
    """The value of one of the shared flags, if it is on this command line."""
    return click.get_current_context().meta.get(_FLAGS, {}).get(name)


def current_settings() -> Settings:
    meta = click.get_current_context().meta
    flags = dict(meta.get(_FLAGS, {}))
    for names in ("only", "without"):
        if names in flags:
            flags[names] = Text(",".join(flags[names]))
    return Settings.gather(meta.get(_COMMAND, ()), **flags)


def offer_install(settings: Settings) -> None:
    """If Google's program is missing, show its terms, and install it if the user accepts them."""
    from agyproxy.antigravity.machine import Machine
    from agyproxy.cli.kernel import install_with_consent

    if kind := settings.missing_program():
        click.echo("Google Antigravity is not installed yet.")
        mirror = os.environ.get("AGYPROXY_MIRROR") or None
        install_with_consent(kind, None, Machine(os.environ), yes=False, mirror=mirror)


def agent_command(function: Callable[..., None]) -> click.Command:
    """Make a click command that takes agyproxy's flags and `-- COMMAND...`.

    The function gets them as a `Settings`, in its first argument.
    """

    @functools.wraps(function)
    def with_settings(**arguments: object) -> None:
        function(current_settings(), **arguments)

    return click.command(cls=TakesAgent)(settings_flags(with_settings))
