"""`agyproxy fixes`: what is installed."""

import inspect
import json
from typing import Any

import attrs
import click

from agyproxy.acp.middleware import Middleware
from agyproxy.bus import in_order
from agyproxy.cli._fixes_install import add, remove
from agyproxy.cli._fixes_new import new
from agyproxy.cli._root import NO_FIXES
from agyproxy.cli._settings import current_settings, settings_flags
from agyproxy.settings import Settings


@click.group(invoke_without_command=True, commands=[add, new, remove])
@settings_flags
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List the installed fixes, from the editor to the agent, or change them."""
    if ctx.invoked_subcommand:
        return
    settings = current_settings()
    rows = _describe_all(settings)
    if as_json:
        click.echo(json.dumps(rows, indent=2, default=str))
        return
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        marks = [mark for mark in ("guard", "off", "broken") if row[mark]]
        name = click.style(row["name"].ljust(width), bold=True)
        click.echo(f"{name}  {row['summary']}" + "".join(f" [{mark}]" for mark in marks))
        for key, option in row["options"].items():
            value = json.dumps(option["value"], default=str, ensure_ascii=False)
            click.secho(f"{'':{width}}    {key} = {value}  # {option['help']}", dim=True)
    if not any(plugin.installed for plugin in settings.plugins.values()):
        click.echo(NO_FIXES)


def _describe_all(settings: Settings) -> list[dict[str, Any]]:
    loaded = {name: settings.instantiate(plugin) for name, plugin in settings.plugins.items()}
    names = [each.name for each in in_order(filter(None, loaded.values()))]
    names += sorted(loaded.keys() - names)
    return [_describe(settings, name, loaded[name]) for name in names]


def _describe(settings: Settings, name: str, middleware: Middleware | None) -> dict[str, Any]:
    plugin = settings.plugins[name]
    summary, options = "Can't be loaded.", {}
    if middleware:
        summary = inspect.cleandoc(type(middleware).__doc__ or "").partition("\n")[0]
        values = attrs.asdict(middleware.options)
        for field in attrs.fields(middleware.Options):
            options[field.name] = {
                "value": values[field.name],
                "help": field.metadata.get("help", ""),
            }
    return {
        "name": name,
        "summary": summary,
        "origin": plugin.origin(),
        "guard": middleware.guard if middleware else plugin.guard,
        "off": not settings.enabled(plugin),
        "broken": middleware is None,
        "options": options,
    }
