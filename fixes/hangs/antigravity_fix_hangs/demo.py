import trio

from agyproxy.testing import Scenario, Simulation, transcript


async def play(editor: Simulation) -> list[str]:
    lines = []
    for prompt in ("hang engine", "say Back at work."):
        seen = len(editor.received)
        with trio.move_on_after(600) as patience:
            await editor.prompt(prompt)
        lines += transcript(editor.received[seen:], editor.sent)
        if patience.cancelled_caught:
            lines.append("(no answer for ten minutes)")
    return lines


scenario = Scenario("A lost engine leaves the turn unanswered and the session dead.", play)
