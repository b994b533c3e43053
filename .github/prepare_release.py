"""Rewrite a throwaway checkout for a package index: `prepare_release.py TAG REPOSITORY_URL`.

In the repository no package names another, so that no installer asks an index for our names.
Published packages must do so, and an index refuses the direct references of the `all` extra.
"""

import runpy
import string
import sys
from pathlib import Path

import tomlkit

# The ACP registry takes no extra in a package's name, and runs the command of that name.
LAUNCHER = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "agyproxy-acp"
version = "$version"
description = "agyproxy with every fix, for the ACP registry"
license = "MIT"
requires-python = "$python"
dependencies = ["agyproxy[all]==$version"]

[project.scripts]
agyproxy-acp = "agyproxy.cli:main"

[tool.hatch.build.targets.wheel]
bypass-selection = true
"""


def prepare(root: Path, tag: str, repository: str) -> None:
    version = runpy.run_path(str(root / "agyproxy/_version.py"))["__version__"]
    if tag != f"v{version}":
        sys.exit(f"The tag is {tag}, but agyproxy's version is {version}.")
    paths = [root / "pyproject.toml", *sorted(root.glob("fixes/*/pyproject.toml"))]
    documents = {path: tomlkit.parse(path.read_bytes()).unwrap() for path in paths}
    core, *fixes = documents.values()

    for fix in (document["project"] for document in fixes):
        if fix["version"] != version:
            sys.exit(f"The tag is {tag}, but {fix['name']}'s version is {fix['version']}.")
        fix["dependencies"].append(f"agyproxy=={version}")
    pinned = [f"{document['project']['name']}=={version}" for document in fixes]
    core["project"]["optional-dependencies"]["all"] = pinned
    # Without this, the build fails if a direct reference is left.
    del core["tool"]["hatch"]["metadata"]["allow-direct-references"]
    core["tool"]["uv"]["sources"]["agyproxy"] = {"workspace": True}
    core["tool"]["uv"]["workspace"]["members"].append("launcher")
    for path, document in documents.items():
        document["project"]["urls"] = {"Source": repository}
        path.write_text(tomlkit.dumps(document), "utf-8")

    def fill(path: Path, template: str) -> None:
        python = core["project"]["requires-python"]
        values = {"version": version, "repository": repository, "python": python}
        path.parent.mkdir(exist_ok=True)
        path.write_text(string.Template(template).substitute(values), "utf-8")

    entry = root / ".github/registry/agyproxy/agent.json"
    fill(entry, entry.read_text("utf-8"))
    fill(root / "launcher/pyproject.toml", LAUNCHER)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    prepare(Path(__file__).parents[1], *sys.argv[1:])
