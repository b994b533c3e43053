"""`agyproxy inspect`: a recording as a page."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import click

from agyproxy.errors import UserError
from agyproxy.recording.file import events_in, keep_private, open_private
from agyproxy.recording.inspector.page import render
from agyproxy.recording.inspector.timings import Timings
from agyproxy.recording.inspector.trace import trace

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("file", type=_FILE)
@click.option("-o", "--output", type=_FILE, metavar="PAGE", help="By default FILE, with .html.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(file: Path, output: Path | None, as_json: bool) -> None:
    """Make an HTML page of a recording: the conversation, and what middleware changed."""
    times = Timings()
    runs = trace(events_in(file), times)
    output = output or file.with_suffix(".html")
    _write(output, render(file.name, runs, times))
    touched = sum(bool(each.steps) for run in runs for each in run.messages)
    messages = sum(bool(each.toward) for run in runs for each in run.messages)
    if as_json:
        columns = ("stage", "count", "median_us", "max_us")
        timings = [dict(zip(columns, row, strict=True)) for row in times.table()]
        counts = {"runs": len(runs), "messages": messages, "touched": touched}
        click.echo(json.dumps({"page": str(output), **counts, "timings": timings}, indent=2))
    else:
        click.echo(f"{messages:,} messages, {touched:,} touched by middleware.")
        click.echo(output.absolute().as_uri())


def _write(path: Path, page: Iterable[bytes]) -> None:
    try:
        with open(open_private(path, os.O_RDWR), "r+b") as file:
            head = file.read(256)
            if head and b'content="agyproxy inspect"' not in head:
                raise UserError(
                    f"{path} exists and is no page of ours. Name another with --output."
                )
            keep_private(file.fileno())
            file.seek(0)
            file.truncate()
            file.writelines(page)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}.") from None
