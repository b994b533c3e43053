from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    reply = await editor.prompt("/status")
    return reply.text.replace("**", "").splitlines()[:4]


scenario = Scenario("/status goes to the model, which can only guess.", play)
