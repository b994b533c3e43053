"""`agyproxy replay`: a recording through the present chain."""

import difflib
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import attrs
import click

from agyproxy.acp.view import Preferences
from agyproxy.cli._settings import current_settings, settings_flags
from agyproxy.paths import config_dir_pinned
from agyproxy.recording import Run, read
from agyproxy.recording.differences import Difference
from agyproxy.recording.replay import Replay, replay
from agyproxy.settings import Settings
from agyproxy.testing import run_on_mock_clock
from agyproxy.testing.scratch import scratch_home

_COLOURS = {"-": "red", "+": "green"}


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@settings_flags
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(file: Path, as_json: bool) -> None:
    """Play a recording through the present fixes, and show what differs.

    No agent is started. The exit status is 1 if anything differs, or a middleware fails.
    """
    settings = current_settings()
    reports = []
    for number, run in enumerate(read(file), 1):
        result = _replay(run, settings)
        then, now = run.header["middleware"], result.events[0]["middleware"]
        report: dict[str, Any] = {
            "started": run.header.get("started"),
            "added": [name for name in now if name not in then],
            "removed": [name for name in then if name not in now],
            "faults": result.faults,
            "differences": [attrs.asdict(each) for each in result.differences],
        }
        reports.append(report)
        if as_json:
            continue
        count = len(result.differences)
        verdict = f"{count or 'no'} difference{'' if count == 1 else 's'}"
        _say(f"Run {number}, of {report['started']}: {verdict}.", bold=True)
        for key in ("added", "removed", "faults"):
            if report[key]:
                _say(f"{key.capitalize()}: {', '.join(map(str, report[key]))}")
        for difference in result.differences:
            _show(difference)
    if as_json:
        click.echo(json.dumps({"runs": reports}, indent=2))
    if any(report["differences"] or report["faults"] for report in reports):
        raise SystemExit(1)


def _replay(run: Run, settings: Settings) -> Replay:
    model, effort = settings.general.model, settings.general.effort
    preferences = Preferences(model, effort) if model or effort else None
    real_environment = dict(os.environ)
    # Fixes repair and remember sessions, and must not do that to the user's real ones.
    with config_dir_pinned(), scratch_home("replay", hiding=("XDG_", "PASEO_")):
        middleware = settings.middleware()
        # A `~` in an option still means the real home.
        with mock.patch.dict(os.environ, real_environment):
            for each in middleware:
                each.options = settings.options(each.name, type(each))
        task = functools.partial(replay, run, *middleware, preferences=preferences)
        return run_on_mock_clock(task)


def _show(difference: Difference) -> None:
    session = f", session {difference.session}" if difference.session else ""
    click.echo()
    _say(f"To the {difference.peer}{session} (- recorded, + now)", fg="cyan")
    lines = difflib.unified_diff(_lines(difference.recorded), _lines(difference.replayed), n=8)
    for line in list(lines)[3:]:
        _say("  …" if line.startswith("@@") else line, fg=_COLOURS.get(line[0]))


def _lines(frames: Sequence[object]) -> list[str]:
    texts = (json.dumps(frame, indent=2, ensure_ascii=False, sort_keys=True) for frame in frames)
    return [line for text in texts for line in text.split("\n")]


def _say(line: str, fg: str | None = None, bold: bool = False) -> None:
    """Recorded text must not drive the terminal."""
    plain = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
    click.secho(plain, fg=fg, bold=bold)
