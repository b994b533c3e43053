from agyproxy.testing import Kernel, Scenario, Simulation, simulate
from antigravity_fix_one_writer import OneWriter


async def play(editor: Simulation) -> list[str]:
    session, other_kernel = editor.session_id, Kernel()
    other_kernel.store = editor.agent.store
    await editor.prompt("A1")
    async with simulate(OneWriter(), agent=other_kernel, start=False) as other:
        await other.initialize()
        await other.load(session)
        await other.prompt("B1")
        await other.prompt("B2")
    await editor.prompt("A2")
    saved = (await editor.load(session)).user_messages
    return ["sent from windows A and B: A1, B1, B2, A2", f"saved: {', '.join(saved)}"]


scenario = Scenario("Two windows on one session overwrite each other's turns.", play)
