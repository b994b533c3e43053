import contextlib

from agyproxy.testing import Kernel, Scenario, Simulation, simulate, transcript


async def play(editor: Simulation) -> list[str]:
    async with simulate(agent=editor.agent, direct=True, cwd=editor.cwd) as earlier:
        await earlier.prompt("say Noted.")
        with contextlib.suppress(EOFError):
            await earlier.prompt("crash checkpoint")
    await editor.initialize()
    await editor.resume(earlier.session_id)
    await editor.prompt("say Where were we?")
    # The backup's name differs from run to run.
    return [line.partition(" ⏎ Backup")[0] for line in transcript(editor.received, editor.sent)]


scenario = Scenario(
    "A crash during compaction leaves a session in which every prompt fails.",
    play,
    kernel=lambda folder: Kernel(home=folder / ".gemini"),
    start=False,
)
