"""A recording as one HTML page that needs nothing else."""

import base64
import hashlib
import html
import importlib.resources
import itertools
import json
import re
import string
from collections.abc import Iterable, Iterator, Sequence

from agyproxy.recording.inspector import entries
from agyproxy.recording.inspector.timings import Timings
from agyproxy.recording.inspector.trace import TracedRun

#: Each needs only those before it. They become one script, since the page may load no module.
_MODULES = ("data", "text", "state", "list", "frames", "conversation", "search", "main")
_BATCH = 200


def render(title: str, runs: Sequence[TracedRun], timings: Timings) -> Iterator[bytes]:
    """The page in parts, so that it is never in memory as a whole."""
    style = _asset("page.css")
    script = "".join(_asset(f"{name}.js") for name in _MODULES)
    script = re.sub(r"(?m)^import [^;]*;\n|^export ", "", script)
    title = "".join(c if c.isprintable() else f"U+{ord(c):04X}" for c in title)
    yield (
        string.Template(_asset("page.html"))
        .substitute(
            title=html.escape(title),
            style=style,
            style_hash=_hash(style),
            script_hash=_hash(script),
        )
        .encode()
    )
    yield from _data("entries", entries.conversation(runs))
    yield from _data("frames", entries.frames(runs))
    yield from _data("timings", timings.table())
    yield f'<script type="module">{script}</script>\n</html>\n'.encode()


def _data(name: str, values: Iterable[object]) -> Iterator[bytes]:
    values = iter(values)
    while batch := list(itertools.islice(values, _BATCH)):
        # Without a `<`, nothing in the data can end its element.
        text = json.dumps(batch, separators=(",", ":")).replace("<", "\\u003c")
        yield f'<script type="application/json" data-of="{name}">{text}</script>\n'.encode()


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
