from agyproxy.testing import Kernel, Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    reply = await editor.prompt("say Hello!")
    gauges = [
        f"context: {u['used']:,} of {u['size']:,} tokens" for u in reply.of_kind("usage_update")
    ]
    return [reply.text, *(gauges or ["context: unknown"])]


scenario = Scenario(
    "Kernels before 1.3.0 never say how full the context window is.",
    play,
    kernel=lambda folder: Kernel("1.2.1", home=folder / ".gemini"),
)
