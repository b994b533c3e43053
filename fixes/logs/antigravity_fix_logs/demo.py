import textwrap

from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    await turn.say("The password is hunter2.")
    await turn.stderr("Disk quota exceeded", level="E")


async def play(editor: Simulation) -> list[str]:
    before = len(editor.log)
    await editor.prompt("What is in .env?")
    await editor.idle()
    return [f"log: {textwrap.shorten(line, 110, placeholder='…')}" for line in editor.log[before:]]


scenario = Scenario(
    "The editor's log fills with routine lines, and on older kernels with the conversation.",
    play,
    kernel=lambda folder: Kernel(model=model, telemetry=True),
)
