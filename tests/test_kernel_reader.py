"""The kernel's reader: what a fix is handed, and what it makes of the engine's own databases."""

import pytest

from agyproxy import Prompt, on
from agyproxy.antigravity import EmptyOutput, KernelFix, KernelReader, KernelText
from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.phrases import EMPTY_OUTPUT
from agyproxy.testing import Kernel, on_mock_clock, simulate
from tests.engine.samples import install


class Watcher(KernelFix):
    def __init__(self):
        self.seen = []

    @on
    def watch(self, text: KernelText) -> None:
        self.seen.append((type(text).__name__, text.text))


@on_mock_clock
async def test_the_kernels_own_text_is_marked_and_passes_unchanged():
    retry = "Encountered retryable error from model provider: Error 503"
    echo = "The request was cancelled by the client."

    async def model(turn):
        await turn.say(echo, retry, EMPTY_OUTPUT, "Half")
        await (turn.fail("No luck.") if turn.text == "fail" else turn.stall())

    async with simulate(watcher := Watcher(), agent=Kernel(model=model)) as editor:
        reply = await editor.prompt("fail")
        assert reply.text == f"{echo}{retry}{EMPTY_OUTPUT}HalfNo luck."
        assert watcher.seen == [
            ("Retrying", retry),
            ("EmptyOutput", EMPTY_OUTPUT),
            ("FailureText", "No luck."),
        ]
        reply = editor.prompt("wait")
        await editor.idle()
        editor.cancel()
        await reply
        assert watcher.seen[-1] == ("CancelEcho", echo)
        assert not list(editor.traffic.made_or_changed())


@pytest.mark.parametrize("ways", [("chat",), ("log",), ("chat", "log"), ("log", "chat")])
@on_mock_clock
async def test_an_empty_output_counts_once_wherever_it_is_reported(ways):
    counts = []

    class Counter(KernelFix):
        @on
        def count(self, empty: EmptyOutput) -> EmptyOutput | None:
            counts.append(empty.in_a_row)
            return None

    async def model(turn):
        for _ in range(3):
            for way in ways:
                line = f"System step error (HTTP 0): {EMPTY_OUTPUT}"
                await (turn.say(EMPTY_OUTPUT) if way == "chat" else turn.stderr(line, level="W"))
                await turn.stall(1)
        await turn.say("Done.")

    async with simulate(Counter(), agent=Kernel(model=model)) as editor:
        assert (await editor.prompt("go")).text == "Done."
    assert list(dict.fromkeys(counts)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("sample", "start", "end", "idle"),
    [
        ("chat", 2, 3, False),
        ("chat", 2, 4, True),
        *[("tools", 0, end, end == 9) for end in range(1, 10)],
        ("interrupted", 0, 2, False),
        ("interrupted", 7, 9, False),
        ("tasks", 0, 6, True),
        ("tasks", 6, 10, False),
    ],
)
async def test_an_idle_engine_in_databases_that_the_engine_wrote(sample, start, end, idle):
    steps = await Conversation(install(sample)).steps()
    reader = KernelReader()
    reader.judge_silence(Prompt.of("s", "Go."), steps[start:end], busy=False)
    assert (reader.failure and reader.failure.kind) == ("hang" if idle else None)
