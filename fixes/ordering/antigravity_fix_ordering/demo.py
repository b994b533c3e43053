from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    async def helper(child: Turn) -> None:
        await child.stall(0.15)
        await child.read("notes.txt")

    await turn.subagent("Reader", helper)
    await turn.say("See [the gu", "ide](docs/gu", "ide.md) for more.\n", delay=0.1)


async def play(editor: Simulation) -> None:
    await editor.initialize()
    await editor.new_session()
    await editor.set_mode("yolo")
    await editor.prompt("Where is the guide?")


scenario = Scenario(
    "Commands arrive before their session exists, and a subagent's call splits a link.",
    play,
    kernel=lambda folder: Kernel(model=model),
    start=False,
)
