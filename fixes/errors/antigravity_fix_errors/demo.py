from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> None:
    await editor.prompt("fail quota")
    await editor.prompt("fail model")


scenario = Scenario("Failed turns are reported as replies that ended normally.", play)
