import sys

from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.testing.kernel import Turn

_SERVER = "Start-Sleep 60" if sys.platform == "win32" else "sleep 60"


async def model(turn: Turn) -> None:
    has_tools = "processes" in (turn.mcp_tools or ())
    if "blue" in turn.text:
        listing = await turn.mcp("processes", "read") if has_tools else None
        await turn.say(listing or "The server was killed.")
    elif has_tools:
        await turn.mcp("processes", "start", {"command": _SERVER, "wait": 0})
    else:
        await turn.background(_SERVER, seconds=60)


async def play(editor: Simulation) -> list[str]:
    await editor.set_mode("yolo")
    first = editor.prompt("Start the dev server.")
    await editor.until(lambda: first.tool_calls)
    if not hasattr(editor, "proxy"):
        # The turn stays open, so the editor cancels it to send the next message.
        editor.cancel()
    await first
    second = await editor.prompt("Make the button blue.")
    return [f"first turn ends: {first.stop_reason}", f"agent: {second.text}"]


scenario = Scenario(
    "A dev server holds the turn open, and the next message kills it.",
    play,
    kernel=lambda folder: Kernel(model=model, connect_mcp=True),
    real_time=True,
)
