"""An agent on the official Python SDK, which knows nothing of Antigravity or agyproxy."""

import asyncio
import os

import acp
from acp import schema


class Agent:
    def on_connect(self, connection):
        self.editor, self.cancelled = connection, asyncio.Event()

    async def initialize(self, protocol_version, **_):
        capabilities = schema.AgentCapabilities(load_session=True)
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=capabilities)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="only")

    async def load_session(self, session_id, **_):
        await self.say(session_id, "replayed")
        return schema.LoadSessionResponse()

    async def prompt(self, session_id, prompt, **_):
        text = prompt[0].text
        if text == "crash":
            os._exit(3)
        if text.startswith("say Waiting."):
            await self.say(session_id, "Waiting.")
            await self.cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled")
        if text.startswith("run "):
            answer = await self.editor.request_permission(
                session_id=session_id,
                tool_call=schema.ToolCallUpdate(tool_call_id="t", title=text[4:]),
                options=[schema.PermissionOption(option_id="allow", name="Yes", kind="allow_once")],
            )
            text = "Done." if answer.outcome.outcome == "selected" else "Refused."
        await self.say(session_id, text)
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def say(self, session_id, text):
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.editor.session_update(session_id=session_id, update=chunk)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
