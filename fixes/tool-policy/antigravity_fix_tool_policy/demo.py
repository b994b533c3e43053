from pathlib import Path

from agyproxy.testing import Kernel, Scenario, Simulation, transcript


def _litter(cwd: str) -> list[str]:
    found = Path(cwd).glob("skills/**/*.md")
    return [f"workspace: new file {path.relative_to(cwd).as_posix()}" for path in found]


async def play(editor: Simulation) -> list[str]:
    await editor.set_mode("yolo")
    seen = len(editor.received)
    await editor.prompt("run git push --force")
    lines = transcript(editor.received[seen:], editor.sent)
    return lines + (_litter(editor.cwd) or ["workspace: untouched"])


scenario = Scenario(
    "The kernel writes a skill into your repository, and every tool is on (here: no commands).",
    play,
    kernel=lambda folder: Kernel(workflow_skill=True),
    options={"disable": ["run_command"]},
)
