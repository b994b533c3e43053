import re

import trio

from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    text = turn.text
    if pointer := re.search(r"is in the file (.+)", text):
        text = await trio.Path(pointer[1]).read_text(encoding="utf-8")
        await turn.read(pointer[1], content=text)
    await turn.say(f"The last line that I can see is {re.findall(r'line [0-9]+', text)[-1]}.")


async def play(editor: Simulation) -> None:
    await editor.prompt("".join(f"line {number}\n" for number in range(1, 30_001)))


scenario = Scenario(
    "The end of a prompt of 30,000 lines never reaches the model, and nothing says so.",
    play,
    kernel=lambda folder: Kernel(model=model),
)
