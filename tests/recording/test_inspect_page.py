import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agyproxy.recording import Run
from agyproxy.recording.timeline import Timeline
from agyproxy.testing import AGYPROXY
from tests.recording.browser import chromium

SAMPLE = Path(__file__).with_name("version-1.jsonl")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not program or sys.platform == "win32":
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH, and POSIX")
    with chromium(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser
        assert not browser.seen("Runtime.exceptionThrown")


def inspect(*arguments):
    command = [*AGYPROXY, "inspect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def chunk(text, session="s"):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return {"method": "session/update", "params": {"sessionId": session, "update": update}}


def passing(frame, sender="agent"):
    yield {"event": "received", "peer": sender, "frame": frame}
    yield {"event": "sent", "peer": "editor" if sender == "agent" else "agent", "frame": frame}


def page_of(path, events):
    header = SAMPLE.read_text("utf-8").partition("\n")[0]
    common = {"run": json.loads(header)["run"], "t": 1}
    path.write_text("\n".join([header, *(json.dumps(common | event) for event in events)]))
    return Path(json.loads(inspect(path, "--json").stdout)["page"])


def test_the_timeline_shows_who_changed_what(browser, tmp_path):
    assert inspect(SAMPLE, "--output", tmp_path / "page.html").returncode == 0
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600
    browser.open(tmp_path / "page.html")
    assert len(browser.texts("nav .turn")) == 5
    assert "arrows" in browser.texts("#timings td")

    browser.click("nav .turn", "a → b")
    assert all("turn 1" in row for row in browser.texts(".row"))
    assert {"dropped by quiet", "made by quiet"} <= set(browser.texts(".row .badge"))
    browser.enter("middleware", "arrows")
    assert "a → b" in browser.texts("aside del")[0]
    assert "a -> b" in browser.texts("aside ins")[0]

    browser.click("nav button", "Everything")
    browser.enter("middleware", "")
    browser.enter("show", "problems")
    assert "with status 3" in browser.texts(".row")[0]
    browser.enter("search", "no such words")
    assert browser.texts("#rows") == ["No message matches."]
    assert not browser.seen("Log.entryAdded")
    assert len(browser.seen("Network.requestWillBeSent")) == 1


def test_recorded_text_stays_text(browser, tmp_path):
    text = '</script><!--<script><img src=x onerror="document.title=1"> $data "q"'
    prompt = {"sessionId": text, "prompt": [{"type": "text", "text": text}]}
    edit = {"by": text, "toward": "editor", "before": chunk(text), "after": [chunk(text * 2)]}
    events = [
        *passing({"id": 1, "method": "session/prompt", "params": prompt}, "editor"),
        *passing({"method": text, "params": ["\ud800", float("nan")]}),
        {"event": "edited", **edit, "took": {text: [1]}},
    ]
    browser.open(page_of(tmp_path / "<img src=x>.jsonl", events))
    assert browser.texts("img") == []
    assert browser.texts("h1") == ["<img src=x>.jsonl"]
    assert browser.texts("#timings td")[0] == text
    browser.enter("search", text)
    assert [text in row for row in browser.texts(".row")] == [True] * 3


def test_only_the_rows_in_view_exist_at_100_000_messages(browser, tmp_path):
    events = (e for n in range(100_000) for e in passing(chunk(f"piece {n}.", f"s{n % 7}")))
    browser.open(page_of(tmp_path / "large.jsonl", events))
    assert browser.texts("#count") == ["100,000 of 100,000"]
    browser.run("document.getElementById('timeline').scrollTop = 1e9")
    browser.run("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    rows = browser.texts(".row")
    assert len(rows) < 100
    assert "piece 99999." in rows[-1]
    browser.enter("search", "PIECE 54321.")
    assert browser.texts("#count") == ["1 of 100,000"]


def test_a_released_message_keeps_its_row():
    frame, edit = chunk("a"), {"event": "edited", "by": "x", "toward": "editor"}
    received, sent = passing(frame)
    held, released = {"before": frame, "after": []}, {"before": None, "after": [frame]}
    events = [{"t": 0, **e} for e in (received, edit | held, edit | released, sent)]
    (row,) = Timeline([Run({}, events)]).rows
    assert [step[:2] for step in row.steps] == [("x", "held")]


def test_only_a_page_is_overwritten(tmp_path):
    copy = shutil.copy(SAMPLE, tmp_path / "r.jsonl")
    assert [inspect(copy).returncode for _ in range(2)] == [0, 0]
    assert "is no page of ours" in inspect(copy, "--output", copy).stderr
    assert copy.read_bytes() == SAMPLE.read_bytes()
