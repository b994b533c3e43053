"""Recordings of kernel 1.5.0, through agyproxy, into the official Python SDK's client."""

import asyncio
import json
import logging
import os

import acp
import pytest
from acp import schema

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, Kernel, on_mock_clock, simulate
from agyproxy.testing.kernel import read_recording
from antigravity_fix_steering import Steering

FIXES = "steering,questions,hangs,empty-turns,cancel,errors"


class Client:
    def __init__(self, choice):
        self.choice = choice
        self.text = ""
        self.statuses = {}
        self.changed = asyncio.Condition()

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.text += update.content.text
        elif update.session_update.startswith("tool_call") and update.status:
            self.statuses[update.tool_call_id] = update.status
        async with self.changed:
            self.changed.notify_all()

    async def request_permission(self, **_):
        outcome = schema.AllowedOutcome(outcome="selected", option_id=self.choice)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def until(self, condition):
        async with self.changed:
            await self.changed.wait_for(condition)


def said(text):
    return [schema.TextContentBlock(type="text", text=text)]


@pytest.fixture
def converse(recordings, tmp_path, caplog):
    """Run `script(client, prompt, cancel)` against a recording, or else the simulated kernel."""

    def converse(name, choice, script, *, simulated=False):
        path = recordings / f"captures/1.5.0-{name}.ndjson"
        lines = read_recording(path)
        prompts = [
            line.frame["params"] for line in lines if "prompt" in line.frame.get("params", ())
        ]
        greeting = read_recording(recordings / "captures/1.5.0-handshake.ndjson")[:2]
        # These recordings begin in an open session.
        opening = [
            *((line.sender, line.frame) for line in greeting),
            ("client", {"id": 2, "method": "session/new"}),
            ("agent", {"id": 2, "result": {"sessionId": prompts[0]["sessionId"]}}),
        ]
        start = tmp_path / "start.ndjson"
        start.write_text(
            "".join(json.dumps({"t": 0, "from": who, "frame": f}) + "\n" for who, f in opening)
        )
        play = [] if simulated else ["--play", str(start), str(path)]

        async def main():
            client = Client(choice)
            command = [*AGYPROXY, "--only", FIXES, "--", *SIMULATED_KERNEL, *play]
            async with acp.spawn_agent_process(client, *command, env=os.environ) as (agent, _):
                await agent.initialize(protocol_version=1)
                session = (await agent.new_session(cwd=str(tmp_path), mcp_servers=[])).session_id

                def prompt(which):
                    text = prompts[which]["prompt"][0]["text"] if isinstance(which, int) else which
                    return asyncio.create_task(agent.prompt(session_id=session, prompt=said(text)))

                await script(client, prompt, lambda: agent.cancel(session_id=session))
            return client

        client = asyncio.run(asyncio.wait_for(main(), 120))
        assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
        return client

    return converse


def test_interaction_question(converse):
    async def script(client, prompt, cancel):
        assert (await prompt(0)).stop_reason == "end_turn"

    client = converse("interaction-question", "2", script)
    assert (client.text, list(client.statuses.values())) == ("blue", ["completed"])


def test_cancel(converse):
    async def script(client, prompt, cancel):
        first = prompt(0)
        await client.until(lambda: "</SYSTEM_MESSAGE>" in client.text)
        client.text = ""
        await cancel()
        second = prompt(1)
        assert ((await first).stop_reason, (await second).stop_reason) == ("cancelled", "end_turn")

    client = converse("cancel", "allow", script)
    assert (client.text, list(client.statuses.values())) == ("after-cancel", ["failed"])


def test_the_overlap_of_midturn_prompt_no_longer_happens(converse):
    """The recording can't go on without the overlap, so the simulated kernel plays its part."""

    async def script(client, prompt, cancel):
        first = prompt("run sleep 2 && echo slow-done")
        await client.until(lambda: "in_progress" in client.statuses.values())
        second = prompt(1)
        await first
        assert (await second).stop_reason == "end_turn"

    client = converse("midturn-prompt", "allow", script, simulated=True)
    assert "is queued" in client.text
    assert client.text.endswith("\nDone.Also add the word STEERED at the end of your final answer.")


@pytest.mark.parametrize("fixes", [[], [Steering]], ids=["problem", "solution"])
@on_mock_clock
async def test_the_second_prompt_of_midturn_prompt_is_kept_from_the_kernel(recordings, fixes):
    greeting = read_recording(recordings / "captures/1.5.0-handshake.ndjson")[:2]
    lines = read_recording(recordings / "captures/1.5.0-midturn-prompt.ndjson")
    first, second = [
        line.frame["params"] for line in lines if "prompt" in line.frame.get("params", ())
    ]
    kernel = Kernel(play=[*greeting, *lines])
    async with simulate(*(fix() for fix in fixes), agent=kernel, start=False) as editor:
        await editor.initialize()
        editor.session_id = first["sessionId"]
        editor.prompt(first["prompt"])
        await editor.idle()
        editor.prompt(second["prompt"])
        await editor.idle()
        assert len(kernel.requests("session/prompt")) == (1 if fixes else 2)
        assert ("Concurrent receive_steps()" in editor.seen().text) == (not fixes)
