"""A recording as one HTML page that needs nothing else."""

import base64
import hashlib
import html
import importlib.resources
import json
import string
from collections.abc import Sequence

import attrs

from agyproxy.recording.file import Run
from agyproxy.recording.timeline import Timeline


def render(title: str, runs: Sequence[Run], timeline: Timeline) -> str:
    data = {
        "runs": [
            {key: str(run.header.get(key, "")) for key in ("started", "agyproxy")} for run in runs
        ],
        "rows": [attrs.astuple(row, recurse=False) for row in timeline.rows],
        "turns": [attrs.asdict(turn) for turn in timeline.turns.values()],
        "timings": timeline.timings(),
    }
    style, script = _asset("page.css"), _asset("page.js")
    return string.Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        # Without a `<`, nothing in the data can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return importlib.resources.files("agyproxy.recording").joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
