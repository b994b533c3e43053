"""`agyproxy demo`: each fix at work, beside the defect that it fixes."""

import importlib.metadata
import json
import logging
import shutil
import sys

import attrs
import click
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from agyproxy.bus import in_order
from agyproxy.cli._root import NO_FIXES
from agyproxy.errors import unknown
from agyproxy.settings import Settings

ENTRY_POINT_GROUP = "agyproxy.demos"
_SIMULATED = (
    "The kernel here is simulated, after recordings and reports of Google's server, and so is the "
    "passing of time. The proxy and the fixes are the real ones."
)
_LONGEST_COLUMN, _LONGEST_LINE = 16, 300
_NEXT_STEPS = {
    "With a Google account": ("setup", "login"),
    "With an API key or a local model (see docs/engine.md)": ("setup --channel engine",),
}
_STYLES = {"error": "red", "agyproxy": "cyan"}


@attrs.frozen
class _Scene:
    fix: str
    title: str
    without: list[str]
    with_fix: list[str]


@click.command()
@click.argument("names", metavar="[FIX]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(names: tuple[str, ...], as_json: bool) -> None:
    """Show what each installed fix does. Needs no account or network."""
    demos = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    for name in set(names) - demos.names:
        raise unknown("demo", name, demos.names)
    settings = Settings()
    chosen = [plugin for name, plugin in settings.plugins.items() if name in (names or demos.names)]
    fixes = in_order(filter(None, map(settings.instantiate, chosen)))
    # What the fixes log about the simulated kernel's failures would only clutter the table.
    logging.getLogger("agyproxy").setLevel(logging.ERROR)

    console, scenes = Console(highlight=False, quiet=as_json), []
    console.print(_SIMULATED if fixes else NO_FIXES)
    for fix in fixes:
        scenario = demos[fix.name].load()
        scenes.append(_Scene(fix.name, scenario.title, scenario.run(None), scenario.run(type(fix))))
        console.print("", _side_by_side(scenes[-1]))
    if scenes:
        console.print("", _summary(scenes))
    if as_json:
        report = {"kernel": "simulated", "scenes": [attrs.asdict(scene) for scene in scenes]}
        click.echo(json.dumps(report, indent=2))


def _summary(scenes: list[_Scene]) -> Group:
    parts: list[RenderableType] = [Rule("Summary", style="none")]
    for heading, changed in (("Changed what the editor got", True), ("Changed nothing", False)):
        if names := [scene.fix for scene in scenes if (scene.without != scene.with_fix) is changed]:
            parts.append(Text(f"{heading} ({len(names)} of {len(scenes)} fixes):"))
            parts.append(
                Padding(Columns(map(Text, sorted(names)), column_first=True), (0, 0, 1, 2))
            )
    program = _program()
    parts.append(Text(f"To see one again: {program} demo NAME\n"))
    parts.append(Text("Next, put agyproxy in your editor.", "bold"))
    for means, steps in _NEXT_STEPS.items():
        parts += [Text(f"  {means}:"), *(Text(f"    {program} {step}", "cyan") for step in steps)]
    return Group(*parts)


def _program() -> str:
    """What to type to run agyproxy, which after an install in a clone is not on PATH."""
    if sys.argv[0].endswith("__main__.py"):
        return "python -m agyproxy"
    return "agyproxy" if shutil.which("agyproxy") else sys.argv[0]


def _side_by_side(scene: _Scene) -> Table:
    title = Text.assemble((scene.fix, "bold"), f": {scene.title}")
    table = Table(title=title, title_justify="left", title_style="none", expand=True)
    for heading in ("Straight from the kernel", "Through agyproxy"):
        table.add_column(heading, ratio=1, overflow="fold")
    table.add_row(_column(scene.without), _column(scene.with_fix))
    return table


def _column(lines: list[str]) -> Text:
    if (extra := len(lines) - _LONGEST_COLUMN) > 1:
        half = _LONGEST_COLUMN // 2
        lines = [*lines[:half], f"… {extra} more lines …", *lines[-half:]]
    texts = []
    for line in lines:
        shown = line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"
        texts.append(Text(shown, style=_STYLES.get(line.partition(": ")[0], "")))
        texts[-1].highlight_regex(r"^[a-z ]+: ", "dim")
    return Text("\n").join(texts)
