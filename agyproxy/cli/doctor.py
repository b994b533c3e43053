"""`agyproxy doctor`: check everything between the editor and the agent."""

import contextlib
import logging
import logging.handlers
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from agyproxy._version import __version__
from agyproxy.acp.proxy import Proxy
from agyproxy.antigravity import channels, find, hardware
from agyproxy.antigravity.find import Program
from agyproxy.antigravity.machine import Machine, is_executable
from agyproxy.cli._fixes_install import missing_fixes
from agyproxy.cli._report import Report
from agyproxy.cli._running import run
from agyproxy.cli._settings import TakesAgent, current_settings, settings_flags
from agyproxy.cli._trial import SignInWatch, try_agent
from agyproxy.editors.catalog import EDITORS, Editor
from agyproxy.errors import UserError
from agyproxy.hosts.catalog import HOSTS, Host
from agyproxy.settings import Settings


@click.command(cls=TakesAgent)
@settings_flags
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=120,
    metavar="SECONDS",
    help="How long to wait for each of the agent's answers.",
)
def command(as_json: bool, timeout: float) -> None:
    """Check the installation. The report is safe to paste into a bug report."""
    report = Report(Machine(os.environ))
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    report.add("agyproxy", "ok", f"{__version__}, Python {platform.python_version()}, {system}")
    remote_only = _check_editors(report)
    with _reporting_log(report):
        _check_chain(report, timeout, agent_is_optional=remote_only)
    click.echo(report.as_json() if as_json else report.as_text())
    sys.exit(0 if report.healthy else 1)


def _check_editors(report: Report) -> bool:
    """Returns whether there are entries, and all of them connect to another machine."""
    entries = []
    known: dict[str, object] = {each.name: each for each in EDITORS}
    for editor in (known | {each.name: each for each in HOSTS}).values():
        if isinstance(editor, Editor | Host) and editor.installed(report.machine):
            try:
                paths = editor.settings(report.machine)
                entries += [_check_entry(editor, path, report) for path in paths]
            except UserError as error:
                report.add(editor.name, "fail", error)
    if not entries:
        report.add("editors", "note", "None was found.", "Run `agyproxy setup EDITOR`.")
    return any(entries) and all("connect" in argv for argv in entries if argv)


def _check_entry(editor: Editor | Host, path: Path, report: Report) -> list[str] | None:
    argv, remedy = editor.registered(path), f"Run `agyproxy setup {editor.name}`."
    if argv is None:
        report.add(editor.name, "note", f"No entry in {path}.", remedy)
    elif not argv:
        report.add(editor.name, "fail", f"The entry in {path} has no command.", remedy)
    elif not os.path.isabs(argv[0]):
        report.add(editor.name, "note", f"{argv[0]} may not be on the editor's PATH.", remedy)
    elif not is_executable(Path(argv[0])):
        report.add(editor.name, "fail", f"{path} names {argv[0]}, which can't be run.", remedy)
    else:
        # The arguments stay out of the report: they can hold a private address or a secret.
        remote = ", to connect to another machine" if "connect" in argv else ""
        report.add(editor.name, "ok", f"{path} starts {argv[0]}{remote}")
    return argv


def _check_chain(report: Report, timeout: float, agent_is_optional: bool) -> None:
    watch = SignInWatch()
    try:
        settings = current_settings()
        proxy = settings.proxy(watch, stderr=lambda line: None)
    except UserError as error:
        remedy = "Correct it in config.toml, the AGYPROXY_ variables or the flags."
        report.add("settings", "fail", error, remedy)
        return
    greeted = False
    if _check_program(settings, report, agent_is_optional):
        try:
            greeted = run(try_agent, proxy, watch, timeout, report)
        except UserError as error:
            report.add("handshake", "fail", error)
    _check_fixes(settings, proxy, greeted, report)


def _check_program(settings: Settings, report: Report, optional: bool) -> bool:
    """Whether there is something to start."""
    if settings.command:
        report.add("agent", "ok", f"{settings.command[0]}, from the command line")
        return True
    general, machine = settings.general, report.machine
    try:
        selection = channels.select(general.channel, general.binary_path, machine)
    except UserError as error:
        report.add("channel", "note" if optional else "fail", error)
        _check_other_channels(None, report)
        _check_hardware(report, serious=False)
        return False
    report.add("channel", "ok", f"{selection.channel}: {_describe(selection.program)}")
    _check_other_channels(selection.program, report)
    if selection.channel == "kernel":
        # Someone else's wrapper may get around what is missing, for instance by emulation.
        _check_hardware(report, serious=selection.program.origin == find.OURS)
        _check_harness(selection.program, report)
    return selection.channel != "engine" or _check_model_server(settings, report)


def _check_model_server(settings: Settings, report: Report) -> bool:
    from agyproxy.antigravity.channels.engine.trial import try_server

    try:
        found = run(try_server, settings.engine, settings.engine.key(os.environ))
    except UserError as error:
        report.add("model server", "fail", error)
        return False
    report.add("model server", "ok", found)
    return True


def _check_other_channels(used: Program | None, report: Report) -> None:
    for channel, found in ("kernel", find.kernels), ("cli", find.agys):
        for other in found(report.machine)[:1]:
            if used is None or other.kind != used.kind:
                report.add(
                    "other channel",
                    "note",
                    f"{channel}: {_describe(other)}",
                    "It may list other models, and has its own sessions. To switch, run "
                    f"`agyproxy setup --channel {channel}`.",
                )


def _describe(program: Program) -> str:
    return f"{program.path} ({', '.join(filter(None, [program.version, program.origin]))})"


def _check_hardware(report: Report, serious: bool) -> None:
    try:
        hardware.check_kernel_can_run()
    except UserError as error:
        report.add("platform", "fail" if serious else "note", error)
    else:
        report.add("platform", "ok", hardware.target())


def _check_harness(kernel: Program, report: Report) -> None:
    named = report.machine.environ.get("ANTIGRAVITY_HARNESS_PATH")
    _, name = find.required_files("kernel", report.machine)
    harness = Path(named) if named else kernel.path.resolve().with_name(name)
    if is_executable(harness):
        report.add("harness", "ok", harness)
    elif named:
        remedy = "Correct or unset ANTIGRAVITY_HARNESS_PATH."
        report.add("harness", "fail", f"There is no program at {harness}.", remedy)
    elif kernel.path.resolve().name == find.file_name("kernel", report.machine):
        remedy = f"Run `agyproxy kernel install {kernel.version or ''}".rstrip() + "`."
        report.add("harness", "fail", f"There is no program at {harness}.", remedy)
    else:
        report.add("harness", "note", "None is beside this program, which may be a wrapper.")


def _check_fixes(settings: Settings, proxy: Proxy, greeted: bool, report: Report) -> None:
    loaded = sorted(each.name for each in proxy.middleware if each.name in settings.plugins)
    active = {each.name for each in proxy.active}
    off = [name for name, plugin in settings.plugins.items() if not settings.enabled(plugin)]
    groups = {"loaded": loaded}
    if greeted:
        groups = {
            "active": [name for name in loaded if name in active],
            "inactive in this check": [name for name in loaded if name not in active],
        }
    for label, names in (groups | {"turned off": off}).items():
        if names:
            report.add("fixes", "ok", f"{label}: {', '.join(names)}")
    if greeted and not active.issuperset(loaded):
        detail = "Most inactive fixes are for other agents. Some need an editor, or its --model."
        report.add("fixes", "note", detail, "Type /status in your editor to see its active fixes.")
    for name in sorted(settings.plugins.keys() - {*loaded, *off}):
        remedy = f"Run `agyproxy fixes remove {name}`, and install it again."
        report.add("fixes", "fail", f"{name} can't be loaded.", remedy)
    if missing := missing_fixes():
        detail = f"not installed: {', '.join(missing)}"
        report.add("fixes", "note", detail, "Run `agyproxy fixes add`.")


@contextlib.contextmanager
def _reporting_log(report: Report) -> Iterator[None]:
    """Put warnings in the report. On the terminal they would be pasted along, unredacted."""
    log, kept = logging.getLogger("agyproxy"), logging.handlers.BufferingHandler(1000)
    kept.setLevel(logging.WARNING)
    handlers, log.handlers = log.handlers, [kept]
    try:
        yield
    finally:
        log.handlers = handlers
    for line in dict.fromkeys(record.getMessage().partition("\n")[0] for record in kept.buffer):
        report.add("log", "note", line)
