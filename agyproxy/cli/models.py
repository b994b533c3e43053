"""`agyproxy models`: what the account can use, learned from an empty session."""

import contextlib
import json
import tempfile
from typing import Any

import attrs
import click
import trio

from agyproxy.acp.client import Client
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    CloseSession,
    DeleteSession,
    NewSession,
    OpenSessionResult,
)
from agyproxy.acp.settings import LEVEL, MODEL, SessionSettings
from agyproxy.acp.updates import UsageUpdate
from agyproxy.antigravity import is_antigravity
from agyproxy.bus import RpcError, on
from agyproxy.cli._running import run
from agyproxy.cli._settings import agent_command
from agyproxy.cli._trial import SignInWatch
from agyproxy.errors import UserError
from agyproxy.settings import Settings

_SECONDS_IN_ALL = 120
#: What Google's programs report for every Gemini model. Some say it only after a model call.
_GEMINI_WINDOW = 1_048_576
_SIGNED_OUT = "You are not signed in. Run `agyproxy login`."


class _Survey(Client):
    """Chooses each model in turn, since an agent lists only the present model's levels."""

    size: int | None = None

    @on
    def note_size(self, update: UsageUpdate) -> None:
        if not dig(update.meta, "agyproxy", "estimated"):
            self.size = update.size

    async def list_models(self, cwd: str) -> list[dict[str, Any]]:
        agent = await self.initialize()
        opened = await self.request(NewSession(cwd=cwd, mcp_servers=[]))
        session_id, settings = opened.session_id or "", SessionSettings.listed_in(opened)
        default, rows = settings.model, []
        # The default comes last, so that an agent that remembers the choice keeps the user's.
        for id in sorted(names := _names(opened, settings), key=lambda id: id == default):
            change, self.size = settings.request_for(session_id, MODEL, id), None
            try:
                settings._note_change(change, await self.request(change))
            except RpcError as error:
                if error.detail("kind") or error.code == AUTH_REQUIRED:
                    raise
                click.echo(f"agyproxy: {id} is left out: {error.message}", err=True)
                continue
            known = _GEMINI_WINDOW if is_antigravity(agent) and id.startswith("gemini-") else None
            rows.append(
                {
                    "id": id,
                    "name": names[id],
                    "default": id == default,
                    "thinking_levels": settings.values(LEVEL),
                    "context_size": self.size or _stated_size(settings, id) or known,
                }
            )
        ending = DeleteSession if agent.supports("sessionCapabilities", "delete") else CloseSession
        with contextlib.suppress(RpcError):
            await self.request(ending(session_id=session_id))
        return sorted(rows, key=lambda row: list(names).index(row["id"]))


def _names(opened: OpenSessionResult, settings: SessionSettings) -> dict[str, str]:
    """Display names by id, in the agent's order."""
    option = settings.option(MODEL)
    groups = (option.options if option else dig(opened.models, "availableModels")) or ()
    choices = [choice for group in groups for choice in group.get("options", [group])]
    names = {each.get("value", each.get("modelId")): each.get("name") for each in choices}
    return {id: names.get(id) or id for id in settings.values(MODEL)}


def _stated_size(settings: SessionSettings, id: str) -> Any:
    option = settings.option(MODEL)
    choices = [each for each in (option and option.options) or () if each.get("value") == id]
    return dig(choices[0], "_meta", "contextWindow") if choices else None


async def _survey(settings: Settings) -> list[dict[str, Any]]:
    # A saved model that the account has lost must not hide the list of those that it has.
    general = attrs.evolve(settings.general, model=None, effort=None, mode=None)
    watch, survey = SignInWatch(), _Survey()
    proxy = attrs.evolve(settings, general=general).proxy(watch, stderr=lambda line: None)
    with (
        tempfile.TemporaryDirectory(prefix="agyproxy-", ignore_cleanup_errors=True) as cwd,
        trio.move_on_after(_SECONDS_IN_ALL),
    ):
        async with survey.connected(proxy):
            with watch.waiting:
                try:
                    return await survey.list_models(cwd)
                except RpcError as error:
                    if error.code != AUTH_REQUIRED:
                        raise
            raise UserError(_SIGNED_OUT)
    raise UserError(f"The agent gave no answer in {_SECONDS_IN_ALL} s. Try `agyproxy doctor`.")


@agent_command
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(settings: Settings, as_json: bool) -> None:
    """List the account's models. A * marks the default. No model is called."""
    rows = run(_survey, settings)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    if not rows:
        raise UserError("This agent offers no choice of model.")
    table = [("  ID", "Name", "Context", "Thinking levels")] + [
        (
            f"{'*' if row['default'] else ' '} {row['id']}",
            row["name"],
            f"{row['context_size']:,}" if row["context_size"] else "unknown",
            ", ".join(row["thinking_levels"]),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        click.echo("  ".join(map(str.ljust, cells, widths)).rstrip())
