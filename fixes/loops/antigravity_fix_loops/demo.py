from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    if "interrupted" in turn.text:
        await turn.say("There is no Makefile. Which build system do you use?")
        return
    for _ in range(100):
        await turn.run("make", output="No makefile found.\n", exit_code=2)
        await turn.stall(1)


async def play(editor: Simulation) -> list[str]:
    await editor.set_mode("yolo")
    reply = await editor.prompt("Build the project.")
    return [
        f"tool: make ({len(reply.tool_calls)} times)",
        *(f"agyproxy: {' '.join(notice.split())}" for notice in reply.notices),
        f"agent: {reply.text or '(nothing)'}",
        f"turn ends: {reply.stop_reason}",
    ]


scenario = Scenario(
    "The model repeats a failing command, and nothing stops it.",
    play,
    kernel=lambda folder: Kernel(model=model, home=folder / ".gemini"),
)
