"""The soak on this channel. Its faults against "the agent" strike the engines."""

import collections

import pytest

from tests.engine.model import HttpError, Reply, Thought, run_command, view_file
from tests.engine_channel.rig import engine_program
from tests.soak.agents import Agent
from tests.soak.messages import MARKER, reply_chunks
from tests.soak.run import ENGINE, soak


@pytest.mark.timeout(900)
async def test_every_promise_holds_under_faults(model, tmp_path):
    times, called, answered = collections.Counter(), set(), set()
    (notes := tmp_path / "notes.txt").write_text("alpha\n")

    def answer(request):
        """Answers every prompt that has had no answer, since a second one steers the first."""
        del model.requests[:]
        found = [
            (m[0], text.split("\n")[1]) for text in request.prompts if (m := MARKER.search(text))
        ]
        for marker, count in collections.Counter(marker for marker, _ in found).items():
            times[marker] = max(times[marker], count)
        waiting = {marker: work for marker, work in found if marker not in answered}
        for marker, work in waiting.items():
            if work in ("run", "read") and marker not in called:
                called.add(marker)
                return run_command("echo hi", tmp_path) if work == "run" else view_file(notes)
        answered.update(waiting)
        if "fail" in waiting.values():
            return HttpError(400)
        replies = [marker for marker, work in waiting.items() if work != "empty"]
        if not replies and found and found[-1][1] == "empty":
            return Reply()
        return Reply(Thought("Hm."), "So. ", *(part for m in replies for part in reply_chunks(m)))

    model.always(answer)
    where = ("--binary-path", engine_program(), "--set", f"engine.base_url={model.url}")
    agent = Agent(
        lambda seed: [],
        healthy=["plain", "plain", "run", "read"],
        odd=["empty"],
        failing=["fail"],
        heard=lambda: {marker: [None] * count for marker, count in times.items()},
        flags=("--channel", "engine", *where),
        database="agyproxy/engine/sessions/{session}/{session}.db",
    )
    figures, problems = await soak(agent, tmp_path, ENGINE, seed=0)
    print(figures)
    assert problems == []
    assert figures["turns"] >= ENGINE.turns
