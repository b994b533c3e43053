from agyproxy import RpcError
from agyproxy.testing import Scenario, Simulation, transcript


async def play(editor: Simulation) -> list[str]:
    lines = []
    for mode in ("accept-edits", "plan"):
        try:
            await editor.set_mode(mode)
            lines.append(f"mode: {mode}")
        except RpcError as error:
            lines.append(f"error: {error.message}")
    seen = len(editor.received)
    await editor.prompt("run rm -r build")
    return lines + transcript(editor.received[seen:], editor.sent)


scenario = Scenario("Common mode ids are refused, and no mode is read-only.", play)
