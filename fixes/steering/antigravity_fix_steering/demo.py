import trio

from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> None:
    first = editor.prompt("run sleep 15")
    await trio.sleep(5)
    await editor.prompt("say The second message is answered.")
    await first


scenario = Scenario("A message sent during a turn gets a false error and no reply.", play)
