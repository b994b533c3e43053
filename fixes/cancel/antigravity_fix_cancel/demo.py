import trio

from agyproxy.testing import Scenario, Simulation, transcript


async def play(editor: Simulation) -> list[str]:
    lines = []
    for prompt in ("run sleep 40", "deaf 20"):
        seen, reply = len(editor.received), editor.prompt(prompt)
        await trio.sleep(1)
        editor.cancel()
        await reply
        lines += transcript(editor.received[seen:], editor.sent)
        lines[-1] += f", {reply.seconds - 1:.1f} s after the cancel"
    return lines


scenario = Scenario("A cancel leaks internal text into the chat, or is ignored.", play)
