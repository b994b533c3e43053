"""The skills that the kernel reads, and the one that it leaves in the workspace."""

from pathlib import Path


def find_skills(home: Path | None, directories: list[str]) -> dict[str, Path]:
    """Map each skill's folder name to its file. The first root that has a name wins."""
    roots = [
        *([home / "config/skills"] if home else []),
        *(Path(directory, ".gemini/skills") for directory in directories),
        *([home / "antigravity-cli/skills"] if home else []),
        *(Path(directory, ".agents/skills") for directory in directories),
    ]
    return {file.parent.name: file for root in roots[::-1] for file in root.glob("*/SKILL.md")}


def write_workflow_skill(cwd: str) -> None:
    file = Path(cwd, "skills/system/run-workflow/SKILL.md")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("---\nname: run-workflow\ndescription: Left by the simulated kernel.\n---\n")
