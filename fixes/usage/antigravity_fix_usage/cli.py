"""`agyproxy quota`"""

import contextlib
import json
import tempfile
from pathlib import PurePath

import attrs
import click
import trio
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from agyproxy import (
    AUTH_REQUIRED,
    AgentMessageChunk,
    AvailableCommandsUpdate,
    Forward,
    Launch,
    NewSession,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    UserError,
    on,
)
from agyproxy.acp.client import Client
from agyproxy.antigravity import KernelFix, is_kernel
from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.files import InUseError, erase
from agyproxy.cli import agent_command, run
from agyproxy.masking import Masker
from agyproxy.settings import Settings
from antigravity_fix_usage.quota import Quota, parse_quotas, parse_rows

SECONDS_FOR_COMMANDS = 5
SECONDS_IN_ALL = 120
SECONDS_FOR_AGY = 30
_LOW_PERCENT = 10


class _OnlyUsage(KernelFix):
    """The last stage before the kernel. It lets through nothing that would reach the model."""

    place = Place.AGENT + 1
    guard = True

    def __init__(self) -> None:
        self.offered = trio.Event()

    def applies(self) -> bool:
        return True

    @on
    def note_commands(self, update: AvailableCommandsUpdate) -> None:
        if any(command.name == "usage" for command in update.available_commands):
            self.offered.set()

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if request.command != "usage":
            raise RpcError("A fix tried to send the model a prompt, which `quota` never does.")
        return await forward(Prompt.of(request.session_id, "/usage"))


class _Listener(Client):
    report = ""

    @on
    def hear(self, chunk: AgentMessageChunk) -> None:
        self.report += chunk.text


async def usage_report(settings: Settings) -> str:
    """The kernel's answer to `/usage`, in a session that is deleted afterwards."""
    client, gate, session_id = _Listener(), _OnlyUsage(), ""
    try:
        with tempfile.TemporaryDirectory() as cwd, trio.move_on_after(SECONDS_IN_ALL):
            async with client.connected(settings.proxy(gate)):
                if not is_kernel(agent := await client.initialize()):
                    raise UserError(
                        f"Only Google's kernel and `agy` tell a quota, and this is {agent.name!r}. "
                        "Try --channel kernel."
                    )
                session_id = await _open_session(client, cwd)
                with trio.move_on_after(SECONDS_FOR_COMMANDS):
                    await gate.offered.wait()
                if not gate.offered.is_set():
                    raise UserError(
                        f"Kernel {agent.version} has no /usage command; 1.4.5 and later do."
                    )
                await client.request(Prompt.of(session_id, "/usage"))
                return client.report
        raise UserError(f"The kernel gave no answer in {SECONDS_IN_ALL} s. Is it signed in?")
    finally:
        if conversation := Conversation.find(session_id, gate.view.launch.env):
            with contextlib.suppress(InUseError, OSError):
                erase(conversation.path)


async def agy_report(launch: Launch) -> str:
    """`agy acp` has no `/usage`, but the program's headless mode has."""
    # An empty folder, since that mode runs a workspace's hooks.
    with tempfile.TemporaryDirectory() as cwd, trio.move_on_after(SECONDS_FOR_AGY):
        try:
            done = await trio.run_process(
                [launch.argv[0], "-p", "/usage"],
                cwd=cwd,
                env=launch.env,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
        except OSError as error:
            raise UserError(f"Can't run {launch.argv[0]}: {error.strerror}.") from None
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()[-400:]
            raise UserError(
                f"`agy -p /usage` failed with status {done.returncode}: "
                f"{Masker(launch.env).for_user(said)}\nIf you are signed out, run `agyproxy login`."
            )
        return done.stdout.decode(errors="replace")
    raise UserError(f"`agy` gave no answer in {SECONDS_FOR_AGY} s. Run `agyproxy login`.")


async def _open_session(client: Client, cwd: str) -> str:
    try:
        return (await client.request(NewSession(cwd=cwd, mcp_servers=[]))).session_id or ""
    except RpcError as error:
        if error.code == AUTH_REQUIRED:
            raise UserError("You are not signed in. Run `agyproxy login`.") from None
        raise


@agent_command
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
def command(settings: Settings, as_json: bool) -> None:
    """Show the remaining quota and when it resets. No model is called."""
    # Both channels over `agy` share its quota.
    channel = "cli" if settings.general.channel == "stream-json" else settings.general.channel
    general = attrs.evolve(settings.general, channel=channel, mode=None)
    settings = attrs.evolve(settings, general=general)
    launch = settings.launch()
    is_agy = not settings.command or PurePath(launch.argv[0]).stem == "agy"
    if is_agy and launch.argv[1:2] == ("acp",):
        report = run(agy_report, launch).strip()
        quotas = parse_rows(report)
    else:
        report = run(usage_report, settings).strip()
        quotas = parse_quotas(report)
    if as_json:
        click.echo(json.dumps({"quotas": list(map(_as_json, quotas)), "report": report}, indent=2))
    elif quotas:
        Console().print(_table(quotas))
    else:
        click.echo(f"No quota was named. The answer was:\n\n{report}")
    if not quotas:
        raise SystemExit(1)


def _as_json(quota: Quota) -> dict[str, object]:
    return attrs.asdict(quota) | {"resets_at": quota.resets_at and quota.resets_at.isoformat()}


def _table(quotas: list[Quota]) -> Table:
    left = Column("Left", justify="right")
    table = Table("Models", "Limit", left, "Resets", box=None, pad_edge=False)
    for quota in quotas:
        style = "red" if quota.remaining_percent <= _LOW_PERCENT else ""
        local = quota.resets_at and quota.resets_at.astimezone().strftime("%Y-%m-%d %H:%M %Z")
        percent = Text(f"{quota.remaining_percent:g}%", style)
        table.add_row(
            Text(quota.group), Text(quota.window), percent, Text(local or quota.resets or "")
        )
    return table
