"""The official Python SDK as the editor, with every installed fix on."""

import asyncio
import logging
import os
import sys
from pathlib import Path

import acp
import pytest
from acp import schema

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL

SDK_AGENT = (sys.executable, str(Path(__file__).with_name("sdk_agent.py")))


class Editor:
    def __init__(self):
        self.text, self.asked, self.spoke = "", [], asyncio.Event()

    async def session_update(self, session_id, update, **_):
        if isinstance(update, schema.AgentMessageChunk):
            self.text += update.content.text
            self.spoke.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call.title)
        outcome = schema.AllowedOutcome(outcome="selected", option_id="allow")
        return schema.RequestPermissionResponse(outcome=outcome)


async def converse(agent_command, cwd):
    editor = Editor()
    command = (*AGYPROXY, "--", *agent_command)
    async with acp.spawn_agent_process(editor, *command, env=dict(os.environ)) as (agent, _):
        await agent.initialize(protocol_version=1)
        session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id

        async def turn(text):
            editor.text = ""
            block = schema.TextContentBlock(type="text", text=text)
            result = await agent.prompt(session_id=session, prompt=[block])
            return result.stop_reason, editor.text

        assert await turn("hello") == ("end_turn", "hello")
        assert await turn("run echo hi") == ("end_turn", "Done.")
        assert editor.asked == ["echo hi"]

        editor.spoke.clear()
        running = asyncio.create_task(turn("say Waiting.;;sleep"))
        await editor.spoke.wait()
        await agent.cancel(session_id=session)
        assert await running == ("cancelled", "Waiting.")

        with pytest.raises(acp.RequestError, match="The agent exited with status"):
            await turn("crash")
        assert await turn("again") == ("end_turn", "again")


@pytest.mark.parametrize("agent", [SIMULATED_KERNEL, SDK_AGENT], ids=["kernel", "sdk-agent"])
def test_a_turn_a_permission_a_cancel_and_a_turn_after_a_crash(agent, tmp_path, caplog):
    asyncio.run(converse(agent, str(tmp_path)))
    # The SDK logs a message that it rejects, and carries on.
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
