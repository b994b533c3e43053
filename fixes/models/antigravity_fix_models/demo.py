from agyproxy import RpcError
from agyproxy.testing import Kernel, Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    lines = [
        f"{option['name']}: {' / '.join(choice['name'] for choice in option['options'])}"
        for option in editor.opened["configOptions"]
        if option["category"] != "mode"
    ]
    try:
        await editor.set_option("model", "gemini-3.1-pro")
    except RpcError as error:
        return [*lines, f"error: {error.message}"]
    await editor.prompt("Hello")
    return [*lines, f"chosen: gemini-3.1-pro, which runs as {editor.agent.prompts[-1].model}"]


scenario = Scenario(
    "Older kernels list each model once per thinking level.",
    play,
    kernel=lambda folder: Kernel(profile="1.2.1"),
)
