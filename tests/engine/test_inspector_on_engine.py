"""The inspector's page of a session on the real engine. `tests/recording/engine.jsonl` is one."""

import pytest

from agyproxy.recording.file import events_in
from agyproxy.recording.inspector.entries import conversation
from agyproxy.recording.inspector.timings import Timings
from agyproxy.recording.inspector.trace import trace
from tests.engine.model import HttpError, Reply, Thought, client_write, run_command
from tests.engine.rig import RpcError


async def test_a_session_reads_as_its_conversation(rig, model, tmp_path):
    path, area = tmp_path / "engine.jsonl", rig.workspace / "area.py"
    old = "import math\n\n\ndef area(r):\n    return math.pi * r\n"
    area.write_text(old)
    model.script(
        Reply(Thought("Check the result first."), run_command("echo 6.28; exit 1", rig.workspace)),
        client_write(area, old.replace("* r\n", "* r**2\n")),
        Reply("The area of a cir", "cle is $\\pi ", "r^2$, so the radius had to be squared."),
        Reply(),
        "The tests cost $",
        HttpError(400, "Your prepayment credits are depleted."),
    )
    async with rig.proxied("--record", str(path), files={str(area): old}) as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Why is area(2) wrong? Fix it.")
        await editor.prompt(session, "What do the tests cost?")
        with pytest.raises(RpcError):
            await editor.prompt(session, "Now commit it.")
    entries = list(conversation(trace(events_in(path), Timings())))
    assert [each["problem"] for each in entries if each["kind"] == "turn"][:3] == [
        False,
        False,
        True,
    ]
    assert [each["problem"] for each in entries if each["kind"] == "tool"] == [True, False]
    assert ("text", "changed") in next(e for e in entries if e["kind"] == "reply")["badges"]
