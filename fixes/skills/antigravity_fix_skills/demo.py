from pathlib import Path

from agyproxy.testing import Kernel, Scenario, Simulation


def kernel(folder: Path) -> Kernel:
    for root, name in [(".gemini/config", "review"), (".codex", "release")]:
        file = folder / root / "skills" / name / "SKILL.md"
        file.parent.mkdir(parents=True)
        file.write_text(f"---\ndescription: Do a {name}\n---\nTag the commit.\n", encoding="utf-8")
    return Kernel()


async def play(editor: Simulation) -> list[str]:
    commands = editor.seen().of_kind("available_commands_update")[-1]["availableCommands"]
    await editor.prompt("/release")
    known = "Tag the commit." in editor.agent.prompts[-1].text
    return [
        "commands: " + " ".join(f"/{command['name']}" for command in commands),
        f"/release: the model {'gets' if known else 'never sees'} the skill in ~/.codex/skills",
    ]


scenario = Scenario("Skills are missing from the editor's slash commands.", play, kernel=kernel)
