"""`agyproxy setup`: from nothing to a working editor."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import click

from agyproxy import paths
from agyproxy.antigravity.channels import BY_NAME, CHANNELS, NotInstalledError
from agyproxy.antigravity.channels.engine import REQUIREMENT, package
from agyproxy.antigravity.find import Kind
from agyproxy.antigravity.machine import Machine
from agyproxy.cli import _fixes_install, _hosts, _origin
from agyproxy.cli._choice import Choice
from agyproxy.cli.kernel import confirm, install_with_consent, mirror_option
from agyproxy.editors.catalog import EDITORS, Editor, ManualEditor
from agyproxy.editors.entries import Entry
from agyproxy.editors.files import Change, backup_path
from agyproxy.errors import UserError, unknown
from agyproxy.hosts.catalog import HOSTS, Host
from agyproxy.remote.handshake import Address

_Target = Editor | ManualEditor | Host
_BY_NAME: dict[str, _Target] = {each.name: each for each in EDITORS}
_BY_NAME |= {each.name: each for each in HOSTS}
_TOKEN_FILE = "AGYPROXY_TOKEN_FILE"


@click.command(epilog=f"Editors: {', '.join(_BY_NAME)}.")
@click.argument("names", nargs=-1, metavar="[EDITOR]...")
@click.option("-y", "--yes", is_flag=True, help="Make the changes, and accept Google's terms.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--remove", is_flag=True, help="Take agyproxy out of the editors' settings.")
@click.option("--no-download", is_flag=True, help="Install neither fixes nor the kernel.")
@click.option("--remote", metavar="URL", help="Register `agyproxy connect URL`; needs no kernel.")
@click.option("--channel", type=click.Choice(CHANNELS), help="The channel to save as the default.")
@click.option(
    "-b",
    "--binary-path",
    type=click.Path(path_type=Path),
    help="Google's program, to save as the default.",
)
@mirror_option
def command(
    names: Sequence[str],
    yes: bool,
    dry_run: bool,
    remove: bool,
    no_download: bool,
    remote: str | None,
    channel: str | None,
    binary_path: Path | None,
    mirror: str | None,
) -> None:
    """Install what is missing, and register agyproxy with your editors."""
    machine = Machine(os.environ)
    editors = _editors(names, machine)
    if remote is not None:
        Address.parse(remote)
    setup = Setup(machine, yes=yes, dry_run=dry_run, download=not no_download)
    if remove:
        for editor in editors:
            setup.unregister(editor)
    else:
        if remote is None:
            with setup.step():
                setup.add_fixes()
            with setup.step():
                setup.provide_program(channel, binary_path, mirror)
        env = _settings_for_editors(machine) | (_files_for_connect(machine) if remote else {})
        entry = Entry(_origin.launcher(machine, _fixes_install.our_fixes()), remote, env)
        for editor in editors:
            setup.register(editor, entry)
    if not editors:
        click.echo(f"Found no editor. Name one: {', '.join(_BY_NAME)}.")
    if setup.failed:
        raise SystemExit(1)
    if dry_run:
        click.echo("This was a dry run: nothing has changed.")
    elif remote and not remove:
        if not machine.environ.get(_TOKEN_FILE):
            click.echo("The editor needs the server's token in AGYPROXY_TOKEN. It was not saved.")
            click.echo(f"Or keep it in a file, and run this again with {_TOKEN_FILE} set to that.")
    elif not remove and Choice.current().channel != "engine":
        click.echo("Sign in with `agyproxy login`. `agyproxy doctor` checks everything.")


@attrs.define
class Setup:
    """The steps of one run. A step that fails doesn't stop the others."""

    machine: Machine
    yes: bool
    dry_run: bool
    download: bool
    failed: bool = False

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            click.echo(f"Error: {error}", err=True)
            self.failed = True

    def agreed(self, question: str) -> bool:
        if self.dry_run:
            return False
        if self.yes or confirm(question, default=True):
            return True
        raise UserError("Skipped, since it was not confirmed (--yes confirms everything).")

    def add_fixes(self) -> None:
        # Under uvx, the editor's entry names the fixes.
        if _origin.is_temporary() or not (missing := _fixes_install.missing_fixes()):
            return
        click.echo(f"Missing fixes: {', '.join(missing)}.")
        if not self.download:
            click.echo("Install them with `agyproxy fixes add`.")
        elif self.agreed("Install them?"):
            _fixes_install.install(missing)

    def provide_program(
        self, channel: str | None, binary_path: Path | None, mirror: str | None
    ) -> None:
        """Find or install Google's program, and save the channel, since sessions belong to one."""
        choice = self._choice(channel, binary_path)
        try:
            selection = choice.select(self.machine)
        except NotInstalledError as missing:
            kind: Kind = BY_NAME.get(choice.channel, BY_NAME["kernel"]).needs
            if self.dry_run or not self.download:
                click.echo(f"Would install Google's {kind}." if self.download else missing)
                if channel:
                    self._save(choice)
                return
            if kind != "engine":
                install_with_consent(kind, None, self.machine, yes=self.yes, mirror=mirror)
            elif self.agreed(f"Install Google's {REQUIREMENT} (Apache-2.0, 45 MB)?"):
                package.install(self.machine)
            selection = choice.select(self.machine)
        program = selection.program
        click.echo(f"Channel: {selection.channel}, with {program.path} ({program.origin}).")
        # An editor may have neither this shell's PATH nor its variables.
        needs_path = choice.binary_path or program.origin in ("PATH", "AGYPROXY_AGY_PATH")
        self._save(Choice(selection.channel, program.path if needs_path else None))
        if selection.channel == "engine":
            click.echo(
                f"Choose the model's server under [engine] in {paths.config_dir() / 'config.toml'}:"
                ' api_key = "..." for Gemini, unless your editor has GEMINI_API_KEY, or'
                ' api = "openai" for Ollama. Then run `agyproxy doctor`.'
            )

    def _choice(self, channel: str | None, binary_path: Path | None) -> Choice:
        if binary_path:
            return Choice(channel or "auto", binary_path)
        current = Choice.current()
        choice = attrs.evolve(current, channel=channel or current.channel)
        if current.binary_path and not self.machine.environ.get("AGYPROXY_BINARY_PATH"):
            other_program = any(
                (choice.channel == name) != (current.channel == name)
                for name in ("kernel", "engine")
            )
            if other_program or not os.path.exists(current.binary_path):
                return Choice(choice.channel)
        return choice

    def _save(self, choice: Choice) -> None:
        change = choice.saving()
        if change.needed:
            _show(change)
            if not self.dry_run:
                paths.private_dir(paths.config_dir())
                change.apply()

    def register(self, editor: _Target, entry: Entry) -> None:
        if isinstance(editor, Host):
            with self.step():
                _hosts.register(self, editor, entry)
            return
        if isinstance(editor, ManualEditor):
            snippet = editor.snippet(entry.argv(), entry.env)
            click.echo(f"{editor.title}: add this yourself.\n\n{snippet}\n")
            return
        with self.step():
            for path in editor.settings(self.machine):
                with self.step():
                    if self._change(editor, editor.registration(path, entry), "already set up"):
                        click.echo(editor.next_step)

    def unregister(self, editor: _Target) -> None:
        if isinstance(editor, Host):
            with self.step():
                _hosts.unregister(self, editor)
            return
        if isinstance(editor, ManualEditor):
            click.echo(f"{editor.title}: if you added agyproxy there, delete it yourself.")
            return
        with self.step():
            for path in editor.settings(self.machine):
                with self.step():
                    self._change(editor, editor.removal(path), "no entry")

    def _change(self, editor: Editor, change: Change, otherwise: str) -> bool:
        if not change.needed:
            click.echo(f"{editor.title}: {otherwise} in {change.path}.")
            return False
        _show(change)
        if not self.agreed(f"Change {editor.title}'s settings?"):
            return False
        change.apply()
        backup = "" if change.before is None else f" The old file is {backup_path(change.path)}."
        click.echo(f"{editor.title}: done.{backup}")
        if editor.name == "paseo":
            self._offer_paseo_restart()
        return True

    def _offer_paseo_restart(self) -> None:
        # --yes doesn't cover this: a restart interrupts whatever Paseo's agents are doing.
        paseo = self.machine.which("paseo")
        question = "Restart Paseo's daemon now? That interrupts its running agents."
        if self.yes or not paseo or not confirm(question):
            click.echo("Paseo sees the change after `paseo daemon restart`.")
        elif subprocess.run([paseo, "daemon", "restart"], check=False).returncode:
            raise UserError("`paseo daemon restart` failed. The settings are saved.")


def _editors(names: Sequence[str], machine: Machine) -> list[_Target]:
    for name in names:
        if name.lower() not in _BY_NAME:
            raise unknown("editor", name, _BY_NAME)
    named = [_BY_NAME[name] for name in dict.fromkeys(map(str.lower, names))]
    return named or [editor for editor in _BY_NAME.values() if editor.installed(machine)]


def _files_for_connect(machine: Machine) -> dict[str, str]:
    names = [name for name in (_TOKEN_FILE, "AGYPROXY_CA_FILE") if machine.environ.get(name)]
    return {name: os.path.abspath(machine.environ[name]) for name in names}


def _settings_for_editors(machine: Machine) -> dict[str, str]:
    """The variables of this shell without which an editor would not find what was just set up."""
    variables = {}
    if machine.environ.get("AGYPROXY_HOME"):
        variables["AGYPROXY_HOME"] = str(paths.config_dir())
    if version := machine.environ.get("AGYPROXY_KERNEL_VERSION"):
        variables["AGYPROXY_KERNEL_VERSION"] = version
    return variables


def _show(change: Change) -> None:
    for line in change.diff():
        click.secho(line, fg={"+": "green", "-": "red"}.get(line[:1]))
