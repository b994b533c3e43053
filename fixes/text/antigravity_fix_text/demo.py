from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> None:
    await editor.prompt("leak ;; latex")
    await editor.prompt("mermaid")


scenario = Scenario("Replies hold the engine's notices, raw LaTeX and broken diagrams.", play)
