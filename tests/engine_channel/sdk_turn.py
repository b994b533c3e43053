"""For the benchmark: one turn as a plain script on Google's SDK. It waits for stdin to end."""

import asyncio
import os
import sys


async def main(url):
    from google.antigravity import Agent, LocalAgentConfig, types

    endpoint = types.GeminiAPIEndpoint(base_url=url, api_key="scripted")
    models = [
        types.ModelTarget(name="gemini-3.8-flash", endpoint=endpoint),
        types.ModelTarget(name="image", types=[types.ModelType.IMAGE], endpoint=endpoint),
    ]
    config = LocalAgentConfig(models=models, workspaces=[os.getcwd()], save_dir=os.getcwd())
    async with Agent(config) as agent:
        await agent.conversation.connection.send("Hello")
        async for step in agent.conversation.connection.receive_steps():
            if step.source == types.StepSource.MODEL:
                print(step.content_delta, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
