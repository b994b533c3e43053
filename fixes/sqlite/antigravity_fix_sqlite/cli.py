"""`agyproxy sessions`"""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import apsw
import click
from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

from agyproxy.antigravity import conversations_dir
from agyproxy.antigravity.conversation import UnreadableError
from agyproxy.antigravity.conversation.files import InUseError
from agyproxy.antigravity.conversation.titles import title_of
from agyproxy.errors import UserError
from antigravity_fix_sqlite import store
from antigravity_fix_sqlite.repair import repair
from antigravity_fix_sqlite.store import StoredSession

_json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")


@click.group("sessions")
def command() -> None:
    """List, repair and clean up the saved sessions of the kernel and the engine channel."""


@command.command("list")
@_json_option
def list_(as_json: bool) -> None:
    """Show every saved session, most recently used first."""
    sessions = store.with_engine_sessions(store.stored_sessions(conversations_dir()))
    if as_json:
        _print_json([_as_json(session) for session in sessions])
    elif sessions:
        _print_table(sessions)
    else:
        click.echo(f"There are no sessions in {conversations_dir()}.")


@command.command("repair")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@_json_option
def repair_(ids: tuple[str, ...], as_json: bool) -> None:
    """Repair these sessions, or all that need it. The start of an ID is enough.

    Exits with 1 if one had to be skipped.
    """
    paths = store.databases(conversations_dir())
    if ids:
        paths = [_find(start, paths) for start in ids]
    reports = [report for path in paths if (report := _repair(path))]
    if as_json:
        _print_json(reports)
    else:
        for report in reports:
            line = "{id}: skipped, as {skipped}" if "skipped" in report else _REPAIRED
            click.echo(line.format(**report))
        if not reports:
            click.echo("Nothing needs repair.")
    if any("skipped" in report for report in reports):
        raise SystemExit(1)


_REPAIRED = "{id}: repaired {repaired}. The backup is {backup}"


def _find(start: str, paths: Sequence[Path]) -> Path:
    matches = [path for path in paths if path.stem.startswith(start)]
    if len(matches) != 1:
        count = "Several sessions have" if matches else "No session has"
        raise UserError(f"{count} an id that starts with {start!r}. See `agyproxy sessions list`.")
    return matches[0]


def _repair(path: Path) -> dict[str, str]:
    try:
        outcome = repair(path)
    except UnreadableError as error:
        return {"id": path.stem, "skipped": f"its database can't be read ({error})"}
    if outcome.backup:
        return {"id": path.stem, "repaired": str(outcome.faults), "backup": str(outcome.backup)}
    return {"id": path.stem, "skipped": outcome.skipped} if outcome.skipped else {}


@command.command()
@click.option("--older-than", type=click.IntRange(0, 36500), metavar="DAYS", help="Unused so long.")
@click.option(
    "--max-size", type=click.IntRange(0), metavar="MB", help="The oldest, until the rest fit."
)
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", "-y", is_flag=True, help="Don't ask.")
@_json_option
def clean(
    older_than: int | None, max_size: int | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Delete sessions that were created through agyproxy, for good.

    Those of other programs, and those in use, are never deleted.
    """
    if older_than is None and max_size is None:
        raise click.UsageError("Say which sessions, with --older-than or --max-size.")
    chosen = store.expendable(
        store.with_engine_sessions(store.stored_sessions(conversations_dir())),
        unused_since=None if older_than is None else time.time() - older_than * 86400,
        budget=None if max_size is None else max_size * 1_000_000,
    )
    if chosen:
        _print_table(chosen, stderr=as_json)
    if chosen and not (dry_run or yes):
        click.confirm(f"Delete {_amount(chosen)} for good?", abort=True, err=True)
    deleted = [] if dry_run else [session for session in chosen if _delete(session)]
    if as_json:
        _print_json([_as_json(session) | {"deleted": session in deleted} for session in chosen])
    else:
        click.echo(
            f"Would delete {_amount(chosen)}." if dry_run else f"Deleted {_amount(deleted)}."
        )
    if not dry_run and deleted != chosen:
        raise SystemExit(1)


def _delete(session: StoredSession) -> bool:
    try:
        store.delete(session)
    except (InUseError, OSError, apsw.Error) as error:
        click.echo(f"{session.id} was not deleted: {str(error) or 'it is in use'}.", err=True)
        return False
    return True


def _amount(sessions: Sequence[StoredSession]) -> str:
    size = decimal(sum(session.size for session in sessions))
    return f"{len(sessions)} session{'' if len(sessions) == 1 else 's'} ({size})"


def _as_json(session: StoredSession) -> dict[str, object]:
    return {
        "id": session.id,
        "title": title_of(session.first_prompt),
        "last_used": datetime.fromtimestamp(session.last_used, UTC).isoformat(timespec="seconds"),
        "bytes": session.size,
        "created_through_agyproxy": session.ours,
        "in_use": session.in_use,
        "problem": session.problem or None,
    }


def _print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def _print_table(sessions: Sequence[StoredSession], stderr: bool = False) -> None:
    """One line for each session. Only a terminal gets a heading, and titles cut to fit."""
    rows = [_row(session) for session in sessions]
    width = max(cell_len(title) for _, title, _ in rows)
    if (sys.stderr if stderr else sys.stdout).isatty():
        rows.insert(0, (f"{'Id':8}  {'Last used':16}  {'Size':>9}", "Title", "Notes"))
        room = shutil.get_terminal_size().columns - len(f"{rows[0][0]}    agyproxy, in use")
        width = max(min(width, room), 20)
    lines = (f"{start}  {set_cell_size(title, width)}  {notes}" for start, title, notes in rows)
    click.echo("\n".join(map(str.rstrip, lines)), err=stderr)


def _row(session: StoredSession) -> tuple[str, str, str]:
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.last_used))
    owner = "engine" if session.erase else "agyproxy" * session.ours
    return (
        f"{session.id[:8]:8}  {used}  {decimal(session.size):>9}",
        title_of(session.first_prompt),
        ", ".join(filter(None, [owner, "in use" * session.in_use, session.problem])),
    )
