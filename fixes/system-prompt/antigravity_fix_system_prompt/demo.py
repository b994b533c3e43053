from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    await editor.new_session(_meta={"systemPrompt": "Answer in French."})
    await editor.prompt("Hello")
    return [
        "editor asks for: Answer in French.",
        f"model is given: {editor.agent.prompts[-1].system_prompt or '(nothing)'}",
    ]


scenario = Scenario("The editor's system prompt never reaches the model.", play)
