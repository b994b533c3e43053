from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    if len(turn.history) == 1:
        await turn.run("pytest", output="12 passed\n")
    else:
        await turn.say("All 12 tests pass.")


async def play(editor: Simulation) -> None:
    await editor.prompt("Do the tests pass?")


scenario = Scenario(
    "The model uses a tool, and the turn ends without a word.",
    play,
    kernel=lambda folder: Kernel(model=model),
)
