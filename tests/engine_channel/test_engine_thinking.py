"""Thoughts that a local model writes into its reply."""

import itertools

import pytest

from agyproxy.antigravity.channels.engine.thinking import InlineThinking
from tests.engine.model import Reply, run_command


@pytest.mark.parametrize(
    ("reply", "thought", "text"),
    [
        ("\n<think>\n1 <</t 2\n</think>\n\nNo </think>.", "1 <</t 2\n", "No </think>."),
        ("<think>\n\n</think>\n\n<think>", "", "<think>"),
        ("<think>Cut off </thi", "Cut off </thi", ""),
        ("Use <think>a</think>.", "", "Use <think>a</think>."),
        ("  <thinker>", "", "  <thinker>"),
        ("<thi", "", "<thi"),
    ],
)
def test_the_cuts_make_no_difference(reply, thought, text):
    for a, b in itertools.combinations_with_replacement(range(len(reply) + 1), 2):
        inline = InlineThinking()
        pieces = [inline.split(each, False) for each in (reply[:a], reply[a:b], reply[b:])]
        thoughts, texts = zip(*pieces, inline.split("", True), strict=True)
        assert ("".join(thoughts), "".join(texts)) == (thought, text)


async def test_they_are_thoughts_live_and_on_reload(connect, model, work):
    model.script(Reply(*"<think>Look. </think>\n\n", run_command("true", work)))
    model.script(Reply("<think>Good.</think>Use ", "<think>", " tags."), "<")
    async with connect(api="openai") as editor:
        live = await editor.prompt("Go")
        replay = await editor.load()
        assert (await editor.prompt("Which sign?")).text == "<"
    for shown in live, replay:
        assert (shown.thoughts, shown.text) == ("Look. Good.", "Use <think> tags.")
    assert "Good." not in model.requests[-1].text
