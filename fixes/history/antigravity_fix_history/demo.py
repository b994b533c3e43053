from agyproxy.testing import Kernel, Scenario, Simulation, transcript
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    if "tests" in turn.text:
        await turn.run("make test", seconds=60)
    else:
        await turn.think("The user wants a greeting.")
        await turn.say("Hello!")


async def play(editor: Simulation) -> list[str]:
    await editor.prompt("Say hello.")
    running = editor.prompt("Run the tests.")
    await editor.idle()
    editor.cancel()
    await running
    start = len(editor.received)
    await editor.load()
    lines = transcript(editor.received[start:], editor.sent)
    [session] = (await editor.request("session/list", {}))["sessions"]
    return [*lines, f"listed as: {session['title']}"]


scenario = Scenario(
    "A reopened session lacks replies, shows a cancelled command as completed, and has no title.",
    play,
    kernel=lambda folder: Kernel("1.2.1", model, home=folder / ".gemini"),
)
