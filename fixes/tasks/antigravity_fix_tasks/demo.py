from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    await turn.background("make test", seconds=90)
    await turn.subagent("Reviewer", lambda child: child.stall(40))
    await turn.timer(60, "Check the tests")
    await turn.say("I'll wait for those.")
    await turn.wait()
    await turn.say("All done.")


async def play(editor: Simulation) -> None:
    await editor.set_mode("yolo")
    await editor.prompt("Test and review the change.")


scenario = Scenario(
    "A turn stays open and silent, with no sign of what it is waiting for.",
    play,
    kernel=lambda folder: Kernel(model=model, home=folder / ".gemini"),
)
