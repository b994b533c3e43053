"""`agyproxy kernel`: install, list and remove Google's programs."""

import json
import os
from pathlib import Path

import click

from agyproxy.antigravity import find
from agyproxy.antigravity.find import Kind, Program
from agyproxy.antigravity.machine import Machine
from agyproxy.cli._choice import Choice
from agyproxy.errors import UserError

mirror_option = click.option(
    "--mirror",
    metavar="URL",
    envvar="AGYPROXY_MIRROR",
    show_envvar=True,
    help="Download from this address and no other.",
)
_agy_option = click.option(
    "--agy",
    "kind",
    flag_value="agy",
    default="kernel",
    help="Google's `agy` program, not the kernel.",
)


@click.group()
def command() -> None:
    """Install, list and remove Google's programs."""


@command.command("install")
@click.argument("version", required=False)
@_agy_option
@click.option("-y", "--yes", is_flag=True, help="Accept Google's terms.")
@mirror_option
@click.option(
    "--archive",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Install this file and download nothing.",
)
@click.option("--sha256", metavar="HEX", help="The hash that the archive must have.")
@click.option("--allow-unverified", is_flag=True, help="Install a release with no known hash.")
def install_command(
    version: str | None,
    kind: Kind,
    yes: bool,
    mirror: str | None,
    archive: Path | None,
    sha256: str | None,
    allow_unverified: bool,
) -> None:
    """Install VERSION, by default the newest."""
    machine = Machine(os.environ)
    program = install_with_consent(
        kind,
        version,
        machine,
        yes=yes,
        mirror=mirror,
        archive=archive,
        digest=sha256,
        allow_unverified=allow_unverified,
    )
    used = _in_use(machine)
    if used and used.path != program.path:
        remedy = f"run `agyproxy setup --channel {'cli' if kind == 'agy' else 'kernel'}`"
        if used.kind == kind == "kernel" and used.version:
            remedy = f"set AGYPROXY_KERNEL_VERSION={program.version}"
        elif used.kind == kind:
            remedy = f"run `agyproxy setup --binary-path {program.path}`"
        click.echo(f"agyproxy still uses {used.path}. To switch, {remedy}.")


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_command(as_json: bool) -> None:
    """List the copies on this machine. A * marks the one in use."""
    machine = Machine(os.environ)
    used = _in_use(machine)
    programs = [*find.kernels(machine), *find.agys(machine)]
    if used and used.path not in [program.path for program in programs]:
        programs.insert(0, used)
    rows = [
        {
            "kind": program.kind,
            "version": program.version,
            "origin": program.origin,
            "path": str(program.path),
            "in_use": used is not None and program.path == used.path,
        }
        for program in programs
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    for row in rows:
        mark, version = "*" if row["in_use"] else " ", row["version"] or "unknown"
        click.echo(f"{mark} {row['kind']:<6}  {version:<8}  {row['path']}  ({row['origin']})")
    if not rows:
        click.echo("None is installed. Run `agyproxy kernel install`.")


@command.command("remove")
@click.argument("version", required=False)
@_agy_option
def remove_command(version: str | None, kind: Kind) -> None:
    """Remove a version that agyproxy installed. Sessions and the sign-in stay."""
    from agyproxy.antigravity import install

    versions = [str(each.version) for each in find.own_programs(kind, Machine(os.environ))]
    if not versions:
        raise UserError(f"agyproxy has installed no {kind}, and leaves other copies alone.")
    if version is None and len(versions) == 1:
        version = versions[0]
    if version is None or version not in versions:
        raise UserError(f"Name one of the versions that agyproxy installed: {', '.join(versions)}.")
    install.remove(kind, version)
    click.echo(f"Removed {kind} {version}.")


def install_with_consent(
    kind: Kind,
    version: str | None,
    machine: Machine,
    *,
    yes: bool,
    mirror: str | None,
    archive: Path | None = None,
    digest: str | None = None,
    allow_unverified: bool = False,
) -> Program:
    """Check the machine, ask what must be asked, and install with a progress bar."""
    from rich import console, progress

    from agyproxy.antigravity import hardware, install, releases

    if kind == "kernel":
        hardware.check_kernel_can_run()
        version = version or machine.environ.get("AGYPROXY_KERNEL_VERSION") or None
    release = releases.resolve(kind, version, mirror=mirror, archive=archive, digest=digest)
    name = f"{kind} {release.version}"
    if release.remark:
        click.echo(release.remark, err=True)
    if program := install.installed(kind, release.version, machine):
        click.echo(f"Google's {name} is already installed.")
        return program
    click.echo(releases.terms_of(name))
    if yes:
        click.echo("You accepted the terms with --yes.")
    elif not confirm("Do you accept Google's terms?"):
        raise UserError("Nothing was installed, since the terms were not accepted.")
    if release.digest is None and not allow_unverified:
        question = f"No hash is known for {name}, so it can't be verified. Install it anyway?"
        if yes or not confirm(question):
            raise UserError(
                f"No hash is known for {name}, so nothing was installed. Give `agyproxy kernel "
                "install` one with --sha256, or your consent with --allow-unverified."
            )
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"Installing {name}", total=None)
        program = install.install(
            release, machine, lambda done, total: bar.update(task, completed=done, total=total)
        )
    click.echo(f"Installed {name} in {program.path.parent}.")
    return program


def confirm(question: str, *, default: bool = False) -> bool:
    """Ask. If nobody is there to answer, the answer is no."""
    try:
        return click.confirm(question, default=default)
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        click.echo()
        return False


def _in_use(machine: Machine) -> Program | None:
    try:
        return Choice.current().select(machine).program
    except UserError:
        return None
