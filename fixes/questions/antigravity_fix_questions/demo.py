import trio

from agyproxy.testing import Kernel, Scenario, Simulation, transcript
from agyproxy.testing.kernel import Turn


async def model(turn: Turn) -> None:
    if "green" in turn.text:
        await turn.say("Green it is.")
    else:
        await turn.ask("Which colour?", "red", "blue")


async def play(editor: Simulation) -> list[str]:
    editor.permission = None
    seen = len(editor.received)
    editor.prompt("Paint the button.")
    await editor.next("session/request_permission")
    with trio.move_on_after(600) as patience:
        await editor.prompt("Neither: green.")
    lines = transcript(editor.received[seen:], editor.sent)
    return [*lines, "(nothing more for ten minutes)"] if patience.cancelled_caught else lines


scenario = Scenario(
    "A typed answer to the model's question leaves the turn stuck.",
    play,
    kernel=lambda folder: Kernel(model=model),
)
