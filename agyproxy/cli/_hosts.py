"""The steps of `agyproxy setup` for pi, Oh My Pi and OpenClaw."""

from typing import TYPE_CHECKING

import click

from agyproxy.editors.entries import Entry
from agyproxy.editors.files import Change
from agyproxy.hosts.catalog import Host, write

if TYPE_CHECKING:
    from agyproxy.cli.setup import Setup


def register(setup: "Setup", host: Host, entry: Entry) -> None:
    if host.warning:
        click.secho(host.warning, fg="yellow")
    folder, texts = host.folder(setup.machine), host.outdated(setup.machine, entry)
    paths = host.editor.settings(setup.machine) if host.editor else []
    changes = [host.editor.registration(path, entry) for path in paths if host.editor]
    if new := bool(_shown(changes) or texts):
        click.echo(f"{host.title}: the plugin goes in {folder}.")
        if not setup.agreed(f"Add it to {host.title}?"):
            return
    if not setup.dry_run:
        host.fetch_models(entry)
        write(host.outdated(setup.machine, entry))
    for change in changes:
        if change.needed:
            change.apply()
    if names := [f"agyproxy/{model['id']}" for model in host.models()]:
        click.echo(f"Models: {', '.join(names)}.")
    click.echo(f"{host.title}: " + (f"done. {host.next_step}" if new else "already set up."))


def unregister(setup: "Setup", host: Host) -> None:
    folder = host.folder(setup.machine)
    present = any(path.exists() for path in host.settings(setup.machine))
    paths = host.editor.settings(setup.machine) if host.editor else []
    changes = _shown([host.editor.removal(path) for path in paths if host.editor])
    if not (present or changes):
        click.echo(f"{host.title}: no plugin in {folder}.")
        return
    click.echo(f"{host.title}: the plugin in {folder} is to be deleted.")
    if not setup.agreed(f"Take it out of {host.title}?"):
        return
    for change in changes:
        change.apply()
    if present:
        host.uninstall(setup.machine)
    click.echo(f"{host.title}: done.")


def _shown(changes: list[Change]) -> list[Change]:
    """Print the changes that are needed, and return them."""
    for change in changes:
        for line in change.diff():
            click.secho(line, fg={"+": "green", "-": "red"}.get(line[:1]))
    return [change for change in changes if change.needed]
